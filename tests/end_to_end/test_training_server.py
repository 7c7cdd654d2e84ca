import contextlib
import json

import gymnasium
import numpy as np
import pytest

from relayrl_core import (
    Context,
    Message,
    Spaces,
    Wire,
    check_config,
    evaluate,
    read_document,
    read_progress,
    read_trajectories,
)
from tests.audit import assert_sound, audited, with_audit
from tests.links import converse, enqueue, experience, new_sender, started
from tests.processes import free_port, relayrl, wait_for, write_config
from tests.tasks import small_run

each_transport = pytest.mark.parametrize("transport", ["zmq", "nats"], indirect=True)
CARTPOLE = Spaces(
    *(getattr(gymnasium.make("CartPole-v1"), name) for name in ("observation_space", "action_space"))
)


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, env=None: stack.enter_context(
            started(*arguments, log=tmp_path / "log", env=env)
        )
    assert "Traceback" not in (tmp_path / "log").read_text()


def configure(folder, tables, transport):
    sinks = [{"name": "arrow", "directory": "episodes"}]
    return write_config(
        folder / "run.toml",
        tables | {"run": tables["run"] | {"out": "run"}, "transport": transport, "sinks": sinks},
    )


def result(process):
    output = process.communicate(timeout=280)[0]
    assert process.returncode == 0
    return json.loads(output)


def progress(folder):
    return max((int(row["steps"]) for row in read_progress(folder / "run" / "progress.csv")), default=0)


def connect(transport):
    config = check_config(read_document({"transport": transport}))
    return contextlib.closing(config.choice("transport").build(Context()).connect("training"))


def stored_once(folder):
    """The number of stored steps, once each episode is seen to have no gap and no repeat."""
    reached = {}
    for piece in sorted(read_trajectories(folder / "episodes"), key=lambda piece: piece.first_step):
        key = (piece.actor_id, piece.episode)
        assert reached.get(key, 0) == piece.first_step
        reached[key] = piece.first_step + len(piece)
    return sum(reached.values())


@pytest.mark.slow
@each_transport
def test_two_collectors_that_start_first_act_on_each_model_and_every_step_is_learned_from(
    tmp_path, start, transport
):
    config = configure(tmp_path, audited(10_000), transport)
    collectors = [start("collect", config), start("collect", config)]
    report = result(start("serve", "training", config, env=with_audit(tmp_path)))
    assert (
        sum(result(collector)["steps"] for collector in collectors)
        == report["steps"]
        == stored_once(tmp_path)
    )
    assert report["stale_steps"] < 0.1 * report["steps"]
    assert_sound(report, lag=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "victim"),
    [("zmq", "server"), ("nats", "server"), ("nats", "broker")],
    indirect=["transport"],
)
def test_after_a_kill_every_step_is_stored_exactly_once(tmp_path, start, transport, victim, request):
    config = configure(tmp_path, small_run(12_000, run={"checkpoint_steps": 1000}), transport)
    server, collectors = (
        start("serve", "training", config),
        [start("collect", config), start("collect", config)],
    )
    for steps in (2500, 6500):
        wait_for(lambda steps=steps: progress(tmp_path) > steps, 120)
        if victim == "server":
            server.kill()
            server.wait()
            server = start("serve", "training", config, "--resume")
        else:
            request.getfixturevalue("broker").kill()
            request.getfixturevalue("broker").start()
    assert result(server)["steps"] >= 12_000
    assert sum(result(collector)["steps"] for collector in collectors) == stored_once(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["zmq"], indirect=True)
def test_a_killed_collector_stalls_nobody_and_a_slow_learner_paces_the_rest(tmp_path, start, transport):
    config = configure(tmp_path, small_run(4000, algorithm={"n_epochs": 200}), transport)
    server, victim = start("serve", "training", config), start("collect", config)
    wait_for(lambda: progress(tmp_path), 120)
    victim.kill()
    survivor = start("collect", config)
    report = result(server)
    # Unpaced, the collector would be far ahead of the learner when that reached its total.
    assert result(survivor)["steps"] < report["steps"] < 4000 + 3 * 132


@each_transport
def test_a_bad_frame_is_refused_its_sender_is_told_and_the_server_carries_on(tmp_path, start, transport):
    start("serve", "training", configure(tmp_path, small_run(), transport | {"max_megabytes": 1}))
    wire, sender = Wire(), new_sender(CARTPOLE)
    other = new_sender(Spaces(CARTPOLE.action, CARTPOLE.action), "other")
    frames = {
        "malformed": b"RRL\1\0\0\0\0nonsense",
        "over the limit": wire.encode(Message("batch", {}, {"filler": np.zeros(1_500_000, np.uint8)})),
        "spaces differ": wire.encode(other.outgoing(0)[0]),
    }
    with connect(transport) as endpoint:
        converse(sender, endpoint, wire, lambda message: message.kind == "model")
        for reason, frame in frames.items():
            endpoint.send(frame)
            assert (
                reason in converse(sender, endpoint, wire, lambda m: m.kind == "unreadable").fields["reason"]
            )
        enqueue(sender, experience(CARTPOLE, reward=np.nan))
        assert "NaN" in converse(sender, endpoint, wire, lambda m: m.kind == "refused").fields["reason"]
        enqueue(sender, experience(CARTPOLE, reward=2))
        converse(sender, endpoint, wire, lambda _: sender.acked == 2)
    assert [episode.rewards.tolist() for episode in read_trajectories(tmp_path / "episodes")] == [[2, 2, 2]]
    assert all(reason in (tmp_path / "log").read_text() for reason in [*frames, "NaN"])


@pytest.mark.slow
@each_transport
def test_a_20_megabyte_model_and_batch_cross(tmp_path, start, transport):
    spaces = Spaces(gymnasium.spaces.Box(-1, 1, (5200,)), CARTPOLE.action)
    tables = small_run(10**6, algorithm={"n_steps": 10**5, "network": {"hidden": [1024]}}) | {"env": {}}
    start("serve", "training", configure(tmp_path, tables, transport))
    wire, sender = Wire(), new_sender(spaces)
    with connect(transport) as endpoint:
        assert (
            converse(sender, endpoint, wire, lambda message: message.kind == "model").arrays["0"].nbytes
            > 20 << 20
        )
        enqueue(sender, experience(spaces, steps=1024))
        converse(sender, endpoint, wire, lambda _: sender.acked)
    (episode,) = read_trajectories(tmp_path / "episodes")
    assert episode.observations.nbytes > 20 << 20


@pytest.mark.parametrize("transport", ["zmq"], indirect=True)
def test_a_port_in_use_and_other_spaces_are_clear_errors(tmp_path, start, transport):
    config = configure(tmp_path, small_run(10**6), transport)
    start("serve", "training", config)
    assert "spaces differ" in relayrl("collect", config, "--set", "env.id=Acrobot-v1", status=2).stderr
    with started(
        "serve", "training", config, "--out", tmp_path / "second", log=tmp_path / "second.log"
    ) as second:
        assert second.wait(60)
    assert "in use" in (tmp_path / "second.log").read_text()
    assert not (tmp_path / "second").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scheme", "expected"), [("zmq", "tcp", "has not answered"), ("nats", "nats", "nats-server")]
)
def test_a_missing_server_or_broker_is_an_error_within_the_deadline(tmp_path, name, scheme, expected):
    absent = {"name": name, "address": f"{scheme}://127.0.0.1:{free_port()}", "connect_seconds": 0.5}
    assert expected in relayrl("collect", configure(tmp_path, small_run(), absent), status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["zmq"], indirect=True)
def test_several_policies_learn_behind_a_server(tmp_path, start, transport):
    tables = {
        "run": {"steps": 2000},
        "env": {"name": "pettingzoo", "id": "mpe2:mpe/simple_speaker_listener-v4", "count": 2},
        "algorithm": {"name": "mappo", "n_steps": 100, "n_epochs": 2},
    }
    config = configure(tmp_path, tables, transport)
    collector, report = start("collect", config), result(start("serve", "training", config))
    assert stored_once(tmp_path) == 2 * result(collector)["steps"] == 2 * report["steps"]
    assert (report["updates"] >= 10, report["stale_steps"] < 400) == (True, True)
    assert len(list((tmp_path / "run" / "model").iterdir())) == 2
    assert evaluate(report["model"], 2).mean_return < 0
