import contextlib
import json
import socket
import types
import urllib.error
import urllib.request

import gymnasium
import numpy as np
import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from relayrl_core import Agent, Context, check_config, read_document, train
from tests.links import started
from tests.processes import free_port, relayrl_json, wait_for, write_config
from tests.tasks import small_run


def opened(folder=None, **table):
    (choice,) = check_config(read_document({"monitors": [table]})).choices["monitors"]
    return contextlib.closing(choice.build(Context(folder=folder)))


def scrape(port, source):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
        samples = [
            s for family in text_string_to_metric_families(response.read().decode()) for s in family.samples
        ]
    assert all(sample.labels == {"source": source} for sample in samples)
    return {sample.name: sample.value for sample in samples}


def scalars(directory, tag):
    return [(event.step, event.value) for event in EventAccumulator(str(directory)).Reload().Scalars(tag)]


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_training_is_logged_charted_scraped_and_profiled(tmp_path):
    port, reports, scraped = free_port(), [], []

    def watch(report):
        reports.append(report)
        wait_for(lambda: scrape(port, "train").get("relayrl_step") == report.steps)
        scraped.append(scrape(port, "train"))

    monitors = [
        {"name": "log", "format": "json", "file": str(tmp_path / "log"), "seconds": 0},
        {"name": "tensorboard", "seconds": 0},
        {"name": "prometheus", "port": port},
        {"name": "profile"},
    ]
    train(small_run(1024, monitors=monitors), tmp_path / "run", on_progress=watch)
    returns = [(report.steps, report.mean_return) for report in reports]
    assert len(returns) > 2 and reports[-1].metrics
    assert [(line["step"], line["mean_return"]) for line in lines(tmp_path / "log")] == returns
    assert [(each["relayrl_step"], each["relayrl_mean_return"]) for each in scraped] == returns
    np.testing.assert_allclose(scalars(tmp_path / "run/tensorboard/train", "mean_return"), returns, rtol=1e-6)
    assert all(scraped[-1][f"relayrl_{name}"] == value for name, value in reports[-1].metrics.items())
    assert "take_turns" in (tmp_path / "run/profile-train.html").read_text()
    with pytest.raises(urllib.error.URLError):
        scrape(port, "train")


@pytest.mark.slow
def test_an_agent_shows_its_returns_and_latency(tmp_path):
    model, port = train(small_run(128), tmp_path / "run").model, free_port()
    monitors = [
        {"name": "prometheus", "port": port},
        {"name": "tensorboard", "directory": str(tmp_path / "tb")},
    ]
    with Agent({"monitors": monitors, "sinks": [{"name": "memory"}]}, model=model) as agent:
        actor = agent.new_actor()
        actor.request_action(gymnasium.make("CartPole-v1").reset(seed=0)[0])
        actor.flag_last_action(reward=7.0)
        wait_for(lambda: scrape(port, "agent").get("relayrl_mean_return") == 7)
        figures = scrape(port, "agent")
    assert figures["relayrl_latency_p99_seconds"] > 0 == figures["relayrl_dropped_steps"]
    assert {"relayrl_queue_depth", "relayrl_model_version"} <= figures.keys()
    assert scalars(next((tmp_path / "tb").glob("agent-*")), "mean_return")[-1] == (1, 7)


@pytest.mark.slow
def test_a_training_server_and_its_collector_share_one_config(tmp_path):
    transport = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 200}
    monitors = [{"name": "log", "format": "json", "file": "figures.jsonl"}, {"name": "tensorboard"}]
    tables = small_run(run={"out": "run"}, transport=transport, monitors=monitors)
    config = write_config(tmp_path / "run.toml", tables)
    with started("serve", "training", config, log=tmp_path / "log") as server:
        collected = relayrl_json("collect", config)
        result = json.loads(server.communicate(timeout=200)[0])
    last = {line["source"]: line for line in lines(tmp_path / "figures.jsonl")}
    assert (
        last["training_server"]["step"] == result["steps"] == last["collector"]["step"] == collected["steps"]
    )
    assert {"clients", "stale_steps", "model_version"} <= last["training_server"].keys()
    charts = tmp_path / "run/tensorboard"
    assert scalars(charts / "training_server", "episodes")[-1] == (result["steps"], result["episodes"])
    assert scalars(next(charts.glob("collector-*")), "episodes")[-1][1] == collected["episodes"]


@pytest.mark.slow
def test_a_training_server_shows_that_its_client_has_left(tmp_path):
    transport = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 200}
    config, port = write_config(tmp_path / "run.toml", small_run(10**6, transport=transport)), free_port()
    watched = ("--out", tmp_path / "run", "--set", f'monitors=[{{name="prometheus",port={port}}}]')
    with started("serve", "training", config, *watched, log=tmp_path / "log"):
        steps = relayrl_json("collect", config, "--steps", 100)["steps"]
        wanted = {"relayrl_steps": steps, "relayrl_clients": 0}
        wait_for(lambda: wanted.items() <= scrape(port, "training_server").items())


def test_failing_monitors_are_reported_and_stop_nothing(tmp_path, caplog):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monitors = [
            {"name": "prometheus", "port": taken.getsockname()[1]},  # Fails to start,
            {"name": "tensorboard", "directory": str(tmp_path / "file")},  # to record,
            {"name": "profile", "file": str(tmp_path)},  # and to close.
            {"name": "log", "format": "json", "file": str(tmp_path / "log")},
        ]
        result = train(small_run(monitors=monitors), tmp_path / "run")
    assert lines(tmp_path / "log")[-1]["step"] == result.steps >= 512
    for name in ("prometheus", "tensorboard", "profile"):
        assert f'The monitor "{name}" failed' in caplog.text


def test_the_log_keeps_the_first_and_last_of_a_burst(caplog):
    with opened(name="log", seconds=1000) as monitor:
        for step in (1, 2, 3):
            monitor.record("train", step, {"steps": 12345678.0, "loss": step / 8})
    assert [record.getMessage().partition(" ")[2] for record in caplog.records] == [
        "train step=1 steps=12345678 loss=0.125",
        "train step=3 steps=12345678 loss=0.375",
    ]


def test_json_lines_have_null_for_what_is_not_finite(tmp_path):
    with opened(name="log", format="json", file=str(tmp_path / "new/log")) as monitor:
        monitor.record("train", 1, {"loss": float("nan")})
    assert lines(tmp_path / "new/log")[0]["loss"] is None


def test_a_resumed_run_replaces_the_points_after_its_checkpoint(tmp_path):
    for steps, value in (((1, 2, 3), 1.0), ((2,), 5.0)):
        with opened(tmp_path, name="tensorboard", seconds=0) as monitor:
            for step in steps:
                monitor.record("train", step, {"loss": value})
    assert scalars(tmp_path / "tensorboard/train", "loss") == [(1, 1), (2, 5)]


def test_prometheus_has_valid_names_and_leaves_the_default_registry_alone():
    with opened(name="prometheus", port=(port := free_port())) as monitor:
        monitor.record("train", 4, {"red team/loss": 0.5})
        assert scrape(port, "train") == {"relayrl_step": 4, "relayrl_red_team_loss": 0.5}
        assert b"relayrl" not in prometheus_client.generate_latest()


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "reuses"), [("linux", True), ("win32", False)])
def test_prometheus_does_not_share_its_port_on_windows(platform, reuses, monkeypatch):
    monkeypatch.setattr("relayrl_monitors.prometheus.sys", types.SimpleNamespace(platform=platform))
    with opened(name="prometheus", port=free_port()) as monitor:
        assert bool(monitor._server.socket.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)) == reuses


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "mark"), [(".txt", "Samples:"), (".json", "speedscope")])
def test_the_suffix_chooses_the_kind_of_profile(tmp_path, suffix, mark):
    with opened(name="profile", file=str(file := tmp_path / f"report{suffix}"), seconds=0.0001):
        sorted(range(300_000), key=lambda n: -n)
    assert mark in file.read_text() and "test_the_suffix" in file.read_text()
