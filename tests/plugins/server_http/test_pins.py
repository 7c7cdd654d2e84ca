"""`PUT /v1/pin`, and how a server stops and starts again."""

import signal

import numpy as np
import psutil
import pytest

from relayrl_core import RunFolder, load_model, read_trajectories
from tests.links import started
from tests.processes import free_port, relayrl, wait_for, write_config
from tests.web import serving

SEEN = [0.5, 0.5]
TABLES = {
    "run": {"out": "run", "checkpoint_steps": 64},
    "spaces": {
        "observation": {"type": "Box", "low": 0, "high": 1, "shape": [2]},
        "action": {"type": "Discrete", "n": 3},
    },
    "algorithm": {"name": "ppo", "n_steps": 32, "learning_rate": 3e-3, "network": {"hidden": [8]}},
    "rewards": {"window_seconds": 0.2},
    "sinks": [{"name": "arrow", "directory": "log"}],
    "server": {"admin_token": "operators"},
}
ADMIN = {"Authorization": "Bearer operators"}


def play(client, keys, **tags):
    """Rewards action 0, and returns the answers."""
    answers = []
    for key in keys:
        answers.append(client("POST /v1/decisions", {"observation": SEEN, "key": key, "tags": tags})[1])
        client(f"POST /v1/decisions/{key}/reward", {"reward": int(answers[-1]["action"] == 0)})
    return answers


def status(client):
    return client("GET /v1/status")[1]


def settle(client):
    wait_for(lambda: not (stats := status(client)["stats"])["open_decisions"] and not stats["queue_depth"])


def stale_steps(config):
    return RunFolder(config.with_name("run")).read_header().counters["stale_steps"]


def log_probs_of(bundle):
    logits = load_model(bundle).forward(np.float32([SEEN]))[0]
    return logits - np.log(np.exp(logits).sum())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A server's config, after its run has gone beyond a trained model that it keeps with no `run.keep`."""
    config = write_config(tmp_path_factory.mktemp("pins") / "run.toml", TABLES)
    with serving(config, free_port()) as (server, client):
        for number in range(100):
            play(client, [f"first-{number}-{n}" for n in range(64)])
            settle(client)
            kept = status(client)["earlier"]
            if len(kept) > 1 and 0 < kept[1]["version"] < status(client)["model"]["version"]:
                break
        server.terminate()
        assert server.wait(60) == 0
    assert kept[0]["steps"] == 0
    return config, kept[1], config.with_name("run") / f"earlier/{kept[1]['steps']:012d}"


@pytest.mark.slow
def test_a_pin_reaches_every_caller_records_its_own_model_and_survives_a_kill(trained):
    config, kept, bundle = trained
    model, log_probs = load_model(bundle), log_probs_of(bundle)

    def check_pinned(client, name):
        for answer in play(client, [f"{name}-{n}" for n in range(40)], phase="pinned"):
            assert answer["version"] == kept["version"]
            assert answer["log_prob"] == pytest.approx(log_probs[answer["action"]], abs=1e-5)
        actor = client("POST /v1/actors")[1]["id"]
        assert (
            client(f"POST /v1/actors/{actor}/actions", {"observation": SEEN})[1]["version"] == kept["version"]
        )
        policy = client("GET /v1/policy")[1]
        assert (policy["model"], policy["version"]) == (model.id, kept["version"])
        assert client("GET /v1/model")[1] == model.data

    with serving(config, free_port()) as (server, client):
        for body, words in [
            ({"steps": 7}, f"0, {kept['steps']}"),
            ({"steps": "../model"}, "steps"),
            ({"steps": -1}, "steps"),
            ({}, "steps"),
            *(({"steps": 0, "share": share}, "share") for share in (0, 1.5, "all")),
        ]:
            refused, answer = client("PUT /v1/pin", body, **ADMIN)
            assert refused == 422 and words in answer["detail"]
        assert status(client)["pin"] is None
        pin = client("PUT /v1/pin", {"steps": kept["steps"]}, **ADMIN)[1]
        assert (pin["steps"], pin["version"], pin["id"], pin["share"]) == (
            kept["steps"],
            kept["version"],
            model.id,
            1,
        )
        check_pinned(client, "before")
        server.kill()
    hidden = bundle.rename(bundle.with_name("dropped"))  # As `run.keep` does in the end.
    with serving(config, free_port()) as (server, client):
        check_pinned(client, "after")
        assert status(client)["pin"] == pin
        hidden.rename(bundle)
        wait_for(lambda: status(client)["learner"]["state"] == "learning")
        settle(client)
        assert client("DELETE /v1/pin", **ADMIN)[0] == 204
        wait_for(lambda: client("GET /v1/policy")[1]["version"] > kept["version"])
        assert play(client, ["unpinned"])[0]["version"] > kept["version"]
        server.terminate()
        assert server.wait(60) == 0
    stored = [each for each in read_trajectories(config.with_name("log")) if each.tags == {"phase": "pinned"}]
    assert len(stored) == 80 and not any((config.with_name("run") / "pin").iterdir())
    for each in stored:
        assert (each.versions[0], each.model_ids[0]) == (kept["version"], model.id)
        assert each.log_probs[0] == pytest.approx(log_probs[each.actions[0]], abs=1e-5)


@pytest.mark.slow
def test_a_share_keeps_its_keys_and_is_not_learned_from_on_policy_and_another_server_follows(trained):
    config, kept, bundle = trained
    keys, log_probs = [f"user-{n}" for n in range(200)], log_probs_of(bundle)
    stale_before = stale_steps(config)

    def pinned_keys(client):
        answers = [answer for answer in play(client, keys) if answer["version"] == kept["version"]]
        assert [a["log_prob"] for a in answers] == pytest.approx(
            [log_probs[a["action"]] for a in answers], abs=1e-5
        )
        return {answer["key"] for answer in answers}

    with serving(config, free_port()) as (server, client):
        wait_for(lambda: status(client)["learner"]["state"] == "learning")
        settle(client)
        client("PUT /v1/pin", {"steps": kept["steps"], "share": 0.25}, **ADMIN)
        few = pinned_keys(client)
        settle(client)
        assert 30 < len(few) < 70 and status(client)["pinned"]["closed"] == len(few)
        assert client("GET /v1/policy")[1]["version"] > kept["version"]
        with serving(config, free_port()) as (other_server, other):  # As in a rolling deploy.
            assert status(other)["pin"] == status(client)["pin"]
            client("PUT /v1/pin", {"steps": kept["steps"], "share": 0.5}, **ADMIN)
            wait_for(lambda: status(other)["pin"]["share"] == 0.5)
            more = pinned_keys(other)
            assert few < more and 75 < len(more) < 125
            client("DELETE /v1/pin", **ADMIN)
            wait_for(lambda: status(other)["pin"] is None)
            other_server.terminate()
            assert other_server.wait(60) == 0
        settle(client)
        server.terminate()
        assert server.wait(60) == 0
    assert stale_steps(config) - stale_before >= len(few) + len(more)


@pytest.mark.slow
def test_a_restart_answers_before_its_learner_and_sigterm_to_every_process_loses_nothing(trained):
    config = trained[0]
    saved = load_model(config.with_name("run") / "model").origin
    with serving(config, free_port()) as (server, client):
        children = psutil.Process(server.pid).children()
        assert play(client, ["early"], phase="last")[0]["version"] >= saved["version"]
        wait_for(lambda: status(client)["learner"]["state"] == "learning")
        play(client, [f"last-{n}" for n in range(9)], phase="last")
        for process in (server, *children):  # As systemd does by default.
            process.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
    with serving(config, free_port()) as (server, client):
        wait_for(lambda: status(client)["learner"]["state"] == "learning")
        settle(client)
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 130
    assert sum(each.tags == {"phase": "last"} for each in read_trajectories(config.with_name("log"))) == 10
    assert load_model(config.with_name("run") / "model").origin["steps"] == saved["steps"] + 10


@pytest.mark.slow
def test_a_restart_whose_learner_cannot_resume_ends_with_that_error(trained):
    changes = ["--set", 'algorithm={name="dqn"}', "--set", f"server.port={free_port()}"]
    assert "cannot be resumed" in relayrl("serve", "http", trained[0], *changes, status=2).stderr


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"format_version": 1, "model": "0", "share": 1, "since": 0}'],
    ids=["empty", "list", "no model"],
)
def test_a_damaged_pin_stops_the_start_and_does_not_lapse(tmp_path, text):
    tables = {"run": {"out": "run"}, "spaces": TABLES["spaces"], "server": {"port": free_port()}}
    (tmp_path / "run/pin").mkdir(parents=True)
    (tmp_path / "run/pin/pin.json").write_text(text)
    errors = relayrl("serve", "http", write_config(tmp_path / "run.toml", tables), status=2).stderr
    assert "The pin cannot be used" in errors and "remove it" in errors


@pytest.mark.parametrize("kind", ["training", "inference", "http"])
def test_sigterm_ends_a_server_that_still_waits_for_its_peer_with_status_0(tmp_path, kind):
    tables = {"run": {"out": "run"}, "algorithm": {"name": "ppo"}, "agent": {"learn": True}}
    addresses = {key: f"tcp://127.0.0.1:{free_port()}" for key in ("address", "inference_address")}
    tables["transport"] = {"name": "zmq", **addresses}
    if kind == "http":
        tables |= {"spaces": TABLES["spaces"], "server": {"port": free_port()}}
    with started("serve", kind, write_config(tmp_path / "run.toml", tables), log=tmp_path / "log") as server:
        wait_for(lambda: (tmp_path / "run/queue").exists() or "Serving" in (tmp_path / "log").read_text())
        server.terminate()
        assert server.wait(20) == 0, (tmp_path / "log").read_text()
