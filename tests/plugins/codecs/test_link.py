"""The codecs against a real training server."""

import contextlib
import json
import signal
import tomllib

import gymnasium
import pytest

from relayrl_core import Message, Spaces, Task, Wire, check_config, read_document, read_trajectories
from tests.audit import assert_sound, audited, with_audit
from tests.links import converse, enqueue, experience, new_sender, started
from tests.processes import free_port, relayrl, write_config
from tests.tasks import small_run

pytestmark = pytest.mark.slow

CARTPOLE = Spaces(
    *(getattr(gymnasium.make("CartPole-v1"), name) for name in ("observation_space", "action_space"))
)
ENCRYPT = {"name": "encrypt", "key": {"file": "link.key"}}


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, env=None: stack.enter_context(
            started(*arguments, log=tmp_path / "log", env=env)
        )
    assert "Traceback" not in (tmp_path / "log").read_text()


def configure(folder, tables, codecs):
    (folder / "link.key").write_text("5a" * 32)
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 120}
    return write_config(
        folder / "run.toml",
        tables | {"run": tables["run"] | {"out": "run"}, "transport": link, "codecs": codecs},
    )


@contextlib.contextmanager
def connected(path):
    config = check_config(read_document(path))
    with contextlib.closing(
        config.choice("transport").build(config.context()).connect("training")
    ) as endpoint:
        yield endpoint, Wire.of(config)


def stop(server):
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 130


def test_a_changed_or_replayed_frame_never_reaches_the_learner_even_after_a_restart(tmp_path, start):
    # With no sink and no update, the learner's count of steps shows all that reached it.
    config = configure(tmp_path, small_run(), [ENCRYPT])
    server, sender = start("serve", "training", config), new_sender(CARTPOLE)

    def await_answer(kind):
        return converse(sender, endpoint, wire, lambda message: message.kind == kind)

    def frame_of(steps):
        enqueue(sender, experience(CARTPOLE, steps))
        return next(wire.encode(message) for message in sender.outgoing(0) if message.kind == "batch")

    def settle():
        converse(sender, endpoint, wire, lambda _: not sender.unacked)

    with connected(config) as (endpoint, wire):
        recorded = [wire.encode(sender.outgoing(0)[0])]
        await_answer("model")
        recorded.append(frame_of(1))
        for frame in recorded * 3:
            endpoint.send(frame)
        settle()

        # Unchanged, this second batch is the one that the server is waiting for.
        withheld = frame_of(10)
        for place in (3, 5, 15, 16, 60, len(withheld) // 2, len(withheld) - 1):
            endpoint.send(withheld[:place] + bytes([withheld[place] ^ 1]) + withheld[place + 1 :])
            while (answer := wire.decode(endpoint.receive(60)[1])).kind == "status":
                assert answer.fields["ack"] == 1
            assert answer.kind == "unreadable"
        stop(server)

    server = start("serve", "training", config, "--resume")
    with connected(config) as (endpoint, wire):
        sender = new_sender(CARTPOLE, "another")
        await_answer("model")
        for frame in [*recorded, withheld]:
            endpoint.send(frame)
        assert (
            await_answer("unknown").fields["sender"] == await_answer("unknown").fields["sender"] == "tester"
        )
        endpoint.send(frame_of(100))
        settle()
        stop(server)
    assert json.loads(relayrl("inspect", tmp_path / "run", "--json").stdout)["steps"] == 101


def test_a_client_is_told_what_differs_and_gets_nothing_through(tmp_path, start):
    tables = small_run(sinks=[{"name": "csv", "directory": "episodes"}])
    config = configure(tmp_path, {key: table for key, table in tables.items() if key != "env"}, [ENCRYPT])
    start("serve", "training", config)
    (tmp_path / "other.key").write_text("a5" * 32)
    theirs = tomllib.loads(config.read_text()) | {"env": tables["env"]}
    for codecs, reason in [
        ([ENCRYPT | {"key": {"file": "other.key"}}], "the keys differ"),
        ([ENCRYPT, {"name": "lz4"}], "the sender has 'lz4+encrypt' and the receiver 'encrypt'"),
        ([], "the sender has 'none' and the receiver 'encrypt'"),
    ]:
        done = relayrl("collect", write_config(tmp_path / "c.toml", theirs | {"codecs": codecs}), status=2)
        assert reason in done.stderr
        assert "5a5a" not in done.stderr and "a5a5" not in done.stderr

    # This server takes its spaces from its first client, which must be one with the key.
    with connected(config) as (endpoint, wire):
        task = Task({"agent": Spaces(CARTPOLE.action, CARTPOLE.action)}).to_json()
        endpoint.send(Wire().encode(Message("unreadable", {"task": task})))
        sender = new_sender(CARTPOLE)
        enqueue(sender, experience(CARTPOLE, 7))
        converse(sender, endpoint, wire, lambda _: not sender.unacked)
    assert [len(piece) for piece in read_trajectories(tmp_path / "episodes")] == [7]


def test_with_every_stage_on_the_learner_gets_each_step_but_for_rounding(tmp_path, start):
    tables = audited(4000)
    codecs = [
        ENCRYPT,
        {"name": "checksum"},
        {"name": "quantize", "format": "int8_symmetric"},
        {"name": "zstd"},
    ]
    config = configure(tmp_path, tables, codecs)
    start("collect", config)
    report = json.loads(
        start("serve", "training", config, env=with_audit(tmp_path)).communicate(timeout=280)[0]
    )
    # No feature passes 4, so each is off by 4 / 254 at most. A wrong action would be off by 0.39.
    assert_sound(report, lag=1, rounding=0.04)
    assert report["metrics"]["audit_physics_error"] > 1e-3
