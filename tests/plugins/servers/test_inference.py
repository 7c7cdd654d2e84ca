import concurrent.futures
import contextlib
import sys
import threading
import time
import types
import uuid

import attrs
import numpy as np
import pytest
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper

from relayrl_core import (
    Agent,
    ConfigError,
    InputError,
    Message,
    ModelError,
    Offer,
    RelayError,
    ServerContext,
    Wire,
    check_config,
    load_model,
    read_document,
    registry,
    train,
)
from relayrl_core.plugins.registry import Entry
from tests.core.model import graphs
from tests.forks import start_python
from tests.nats_server import NatsServer
from tests.parts import built
from tests.processes import COMMAND, environment, free_port, relayrl, wait_for, write_config
from tests.tasks import linear_onnx, small_run

MEMORY = {"sinks": [{"name": "memory"}]}
SEEN = np.array([1, 2, 3, 4], np.float32)


def zmq():
    addresses = (f"tcp://127.0.0.1:{free_port()}" for _ in range(2))
    return {"name": "zmq", **dict(zip(("address", "inference_address"), addresses, strict=True))}


@pytest.fixture(params=["zmq", "nats"])
def transport(request):
    if request.param == "zmq":
        yield zmq()
    else:
        with NatsServer() as broker:
            yield {"name": "nats", "address": broker.address}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(small_run(128), out=tmp_path_factory.mktemp("run") / "run").model


def put(path, data):
    (staged := path.with_name(uuid.uuid4().hex)).write_bytes(data)
    staged.replace(path)
    return path


@pytest.fixture
def linear(tmp_path):
    return put(tmp_path / "model.onnx", linear_onnx())


@contextlib.contextmanager
def serving(transport, model=None, agent=(), **tables):
    """Runs the server on a thread. What it yields gets the server's last metrics."""
    table = {"watch_seconds": 0.02, **({"model": str(model)} if model else {}), **dict(agent)}
    config = check_config(read_document({"transport": transport, "agent": table, **tables}))
    stop, metrics = threading.Event(), {}
    context = ServerContext(config, False, None, stop.is_set, Wire.of(config))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        server = pool.submit(built("server", "inference").serve, context)
        try:
            yield metrics
        finally:
            stop.set()
            metrics |= server.result(30)


@contextlib.contextmanager
def command(*arguments):
    process = start_python(*COMMAND[1:], *arguments, env=environment(), stderr=sys.__stderr__)
    with process:
        try:
            yield process
        finally:
            process.kill()


def served(transport, **agent):
    return {
        "transport": transport,
        "agent": {"inference": "server", "deadline_seconds": 30, **agent},
        **MEMORY,
    }


def recorded(agent, actor):
    (episode,) = agent.get_trajectory_memory()[actor.id]
    return episode


def endpoint_of(transport, side):
    config = check_config(read_document({"transport": transport}))
    return contextlib.closing(getattr(config.choice("transport").build(config.context()), side)("inference"))


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [True, False])
def test_actions_masks_and_records_are_those_of_local_inference(transport, trained, deterministic):
    observations = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    masks = [None, None, None, [1, 0], [0, 1]] * 6

    def play(agent):
        with agent:
            actor = agent.new_actor(deterministic=deterministic)
            actions = [actor.request_action(o, m) for o, m in zip(observations, masks, strict=True)]
            actor.flag_last_action(1.0)
            return [(a.value, a.output.tolist(), a.version) for a in actions], recorded(agent, actor)

    with serving(transport, trained) as metrics:
        actions, episode = play(Agent(served(transport)))
    expected, local = play(Agent(MEMORY, trained))
    assert actions == expected and metrics["requests"] == 30
    assert episode.actions[3::5].tolist() == [0] * 6 and episode.actions[4::5].tolist() == [1] * 6
    for name in ("observations", "actions", "rewards", "versions", "masks"):
        np.testing.assert_array_equal(getattr(episode, name), getattr(local, name))


@pytest.mark.parametrize(
    ("data", "masked"),
    [
        (graphs.masked(False), [-100, 4, 1]),
        (graphs.masked(True), [-100, 4, 1]),
        (graphs.linear((1,)), [1, 4, 1]),
    ],
    ids=["required mask", "optional mask", "fixed batch"],
)
def test_a_model_from_elsewhere_serves_many_actors_in_one_request(tmp_path, data, masked):
    transport = zmq()
    with (
        serving(transport, graphs.write_bundle(tmp_path, data), server={"max_batch": 2}) as metrics,
        Agent(served(transport), action_space=spaces.Discrete(3)) as agent,
    ):
        actors = agent.new_actors(3)
        actions = agent.request_actions(actors, [[1, 2], [5, 1], [1, 2]], [[0, 1, 1], None, [0, 0, 1]])
        assert actors[0].request_action([5, 1]).output.tolist() == [5, 2, -4]
    assert [action.value for action in actions] == [1, 0, 2] and actions[0].output.tolist() == masked
    assert (metrics["requests"], metrics["observations"], metrics["model_calls"]) == (2, 4, 3)


@pytest.mark.slow
def test_threads_get_their_own_answers_and_versions_while_models_are_swapped(transport, linear):
    def play(actor, number):
        versions = []
        while versions[-1:] != [3]:
            action = actor.request_action(SEEN * number)
            assert action.output.tolist() == [
                number + 100 * action.version,
                2 * number + 100 * action.version,
            ]
            versions.append(action.version)
        actor.flag_last_action()
        assert recorded(agent, actor).versions.tolist() == versions

    with (
        concurrent.futures.ThreadPoolExecutor(6) as pool,
        serving(transport, linear) as metrics,
        Agent(served(transport, max_traj_length=10**6)) as agent,
    ):
        actors = agent.new_actors(6)
        plays = [pool.submit(play, actor, number) for number, actor in enumerate(actors)]
        wait_for(lambda: agent.get_stats()["server_requests"] > 200)
        for version in (1, 2, 3):
            put(linear, linear_onnx(100 * version))
            wait_for(lambda: agent.get_model_version(actors[0]) == version)  # noqa: B023
        for each in plays:
            each.result(60)
    assert metrics["model_calls"] < metrics["requests"]


@pytest.mark.parametrize("data", [b"not a model", linear_onnx(inputs=5)], ids=["damaged", "other shape"])
def test_a_bad_model_leaves_the_old_one(linear, caplog, data):
    transport = zmq()
    with serving(transport, linear), Agent(served(transport)) as agent:
        actor = agent.new_actor()
        actor.request_action(SEEN)
        put(linear, data)
        wait_for(lambda: "the old one stays" in caplog.text)
        action = actor.request_action(SEEN)
    assert (action.output.tolist(), action.version) == ([1, 2], 0)


@pytest.mark.slow
def test_a_late_request_records_nothing_and_a_restarted_server_is_found(transport, linear):
    with Agent(served(transport, deadline_seconds=1)) as agent:
        actor = agent.new_actor()

        def answered():
            with contextlib.suppress(RelayError):
                return actor.request_action(SEEN)

        with serving(transport, linear):
            assert wait_for(answered).output.tolist() == [1, 2]
        with pytest.raises(RelayError, match="deadline of 1 s"):
            actor.request_action(SEEN * 7, reward=7.0)
        assert agent.get_stats()["late_requests"] >= 1
        with serving(transport, put(linear, linear_onnx(10))):
            assert wait_for(answered).output.tolist() == [11, 12]
        actor.flag_last_action(1.0)
        assert recorded(agent, actor).rewards.tolist() == [0, 1]


def test_a_server_that_comes_back_with_another_kind_of_model_is_described_again(linear, trained):
    transport = zmq()
    with Agent(served(transport), action_space=spaces.Discrete(2)) as agent:
        actor = agent.new_actor()
        with serving(transport, linear):
            assert actor.request_action(SEEN).value == 1
        with serving(transport, trained):
            assert (
                actor.request_action(SEEN).output.tolist() == load_model(trained).forward([SEEN])[0].tolist()
            )
        with serving(transport, put(linear, linear_onnx(inputs=5))), pytest.raises(ModelError, match="shape"):
            actor.request_action(SEEN)


@pytest.mark.slow
def test_the_local_model_stands_in_until_the_server_answers(transport, linear, caplog):
    config = served(transport, deadline_seconds=0.3, when_late="local")
    with Agent(config, load_model(linear_onnx(50))) as agent:
        actor = agent.new_actor()
        assert [actor.request_action(SEEN).output[0] for _ in range(20)] == [51] * 20
        stats = agent.get_stats()
        assert (stats["late_requests"], stats["local_fallbacks"]) == (1, 20)
        assert "The local model is used" in caplog.text
        with serving(transport, linear):
            wait_for(lambda: actor.request_action(SEEN).output[0] == 1)
        assert actor.request_action(SEEN).output[0] == 51


def test_an_absent_broker_does_not_stretch_the_deadline():
    transport = {"name": "nats", "address": f"nats://127.0.0.1:{free_port()}", "connect_seconds": 2}
    with Agent(served(transport, deadline_seconds=0.1)) as agent, pytest.raises(RelayError, match="deadline"):
        agent.new_actor().request_action(SEEN)


@pytest.mark.slow
def test_a_lost_request_is_sent_again_and_a_replayed_reply_is_ignored(linear):
    outer, inner, replies, stop = zmq(), zmq(), [], threading.Event()

    def meddle():
        with endpoint_of(outer, "listen") as front, endpoint_of(inner, "connect") as back:
            seen = set()
            while not stop.is_set():
                if (received := front.receive(0.02)) is None:
                    continue
                peer, frame = received
                for reply in replies:
                    front.send(reply, peer)
                if frame in seen:
                    back.send(frame)
                    replies.append(back.receive(30)[1])
                    front.send(replies[-1], peer)
                seen.add(frame)

    with (
        concurrent.futures.ThreadPoolExecutor(1) as pool,
        serving(inner, linear),
        Agent(served(outer)) as agent,
    ):
        pool.submit(meddle)
        try:
            actor = agent.new_actor()
            assert [actor.request_action(SEEN * n).output[0] for n in (1, 2, 3)] == [1, 2, 3]
        finally:
            stop.set()


@pytest.mark.slow
def test_a_malformed_request_harms_no_other(transport, tmp_path):
    lookup = graphs.serialise(
        [helper.make_node("Gather", ["table", "input"], ["output"])],
        [graphs.value("input", ["n", 1], TensorProto.INT64)],
        [graphs.value("output", ["n", 1])],
        [numpy_helper.from_array(np.array([10, 11, 12], np.float32), "table")],
    )
    wire, good = Wire(), np.array([[2]])
    with (
        serving(transport, put(tmp_path / "model.onnx", lookup)),
        endpoint_of(transport, "connect") as client,
    ):

        def describe():
            client.send(wire.encode(Message("describe", {"id": "first"})))
            return client.receive(0.5)

        fields = {"form": wire.decode(wait_for(describe)[1]).fields["form"], "best": False}
        bad = {
            "beyond the table": {"observations/": np.array([[9]])},
            "shape": {"observations/": np.array([[1, 1]])},
            "scalar": {"observations/": np.array(1)},
            "dtype": {"observations/": good.astype(np.float32)},
            "no rows": {"observations/": good[:0]},
            "nothing": {},
            "mask": {"observations/": good, "masks": np.ones((2, 1), bool)},
        }
        client.send(b"nonsense")
        client.send(wire.encode(Message("dance", {"id": "kind"})))
        for name, arrays in bad.items():
            client.send(wire.encode(Message("ask", {"id": name, **fields}, arrays)))
            client.send(
                wire.encode(Message("ask", {"id": f"after {name}", **fields}, {"observations/": good}))
            )
        replies = {}
        while len(replies) < 2 + 2 * len(bad):
            if (reply := wire.decode(client.receive(30)[1])).kind != "description":
                replies[reply.fields.get("id")] = reply
    assert replies[None].kind == "unreadable"
    assert {replies[name].kind for name in [*bad, "kind"]} == {"error"}
    assert [replies[f"after {name}"].arrays["output/output"].item() for name in bad] == [12] * len(bad)


def test_overflow_keeps_the_first_actors_local_through_a_restart(linear):
    transport = zmq()
    config = served(transport, inference="overflow", local_actors=2, model_mode="shared")
    with serving(transport, linear), Agent(config, load_model(linear_onnx(50))) as agent:

        def outputs():
            return [action.output[0] for action in agent.request_actions(actors, [SEEN] * len(actors))]

        actors = [agent.new_actor(), *agent.new_actors(3)]
        assert outputs() == [51, 51, 1, 1]
        for chosen in (None, actors[1:3]):
            with pytest.raises(ModelError, match="inference server"):
                agent.update_model(linear, chosen)
        agent.update_model(load_model(linear_onnx(60)), actors[:2])
        assert list(agent.get_model_version().values()) == [1, 1, 0, 0]
        agent.remove_actor(actors.pop(0))
        actors += agent.new_actors(2)
        assert outputs() == [61, 1, 1, 61, 1]
        with pytest.raises(InputError, match="inference server"):
            actors[1].set_env("CartPole-v1")
        agent.restart(served(transport))
        assert outputs() == [1] * 5
        agent.restart({})
        assert outputs() == [51] * 5


def test_shutdown_ends_a_request_in_flight():
    transport = zmq()
    with endpoint_of(transport, "listen") as silent, concurrent.futures.ThreadPoolExecutor(1) as pool:
        with Agent(served(transport, deadline_seconds=100)) as agent:
            request = pool.submit(agent.new_actor().request_action, SEEN)
            assert silent.receive(30)
        with pytest.raises(RelayError, match="shut down"):
            request.result()


@pytest.mark.slow
def test_an_agent_learns_through_a_server_that_follows_the_learner(transport, tmp_path):
    agent_table = {"learn": True, "inference": "server", "deadline_seconds": 60, "send_seconds": 0.1}
    tables = small_run(10**6, transport=transport | {"connect_seconds": 60}, agent=agent_table)
    config = write_config(tmp_path / "run.toml", tables)
    with (
        command("serve", "inference", config),
        command("serve", "training", config, "--out", tmp_path / "run"),
        Agent(config) as agent,
    ):
        actor, first, end = agent.new_actor(), None, time.monotonic() + 90
        while (action := actor.request_action(SEEN)).version < 2:
            first = first or action
            actor.flag_last_action(float(action.value), final_observation=SEEN)
            assert time.monotonic() < end
        assert action.output.tolist() != first.output.tolist()


def test_learning_refuses_a_server_that_serves_a_file(trained, tmp_path):
    transport = zmq() | {"connect_seconds": 60}
    config = write_config(tmp_path / "run.toml", small_run(10**6, **served(transport, learn=True)))
    with (
        command("serve", "training", config, "--out", tmp_path / "run"),
        serving(transport, trained),
        Agent(config) as agent,
        pytest.raises(ConfigError, match="serves a file"),
    ):
        agent.new_actor().request_action(SEEN)


def test_codecs_are_used_and_a_mismatch_is_named(linear):
    transport, codecs = zmq(), {"codecs": [{"name": "checksum"}]}
    with serving(transport, linear, **codecs):
        with Agent(served(transport) | codecs) as agent:
            assert agent.new_actor().request_action(SEEN).output.tolist() == [1, 2]
        with Agent(served(transport)) as agent, pytest.raises(ConfigError, match="codecs differ"):
            agent.new_actor().request_action(SEEN)


def test_configs_that_cannot_work_are_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"Add \[transport\]"):
        Agent({"agent": {"inference": "server"}})
    with pytest.raises(ConfigError, match="needs a local model"):
        Agent(served(zmq(), when_late="local"))
    config = write_config(tmp_path / "serve.toml", {"transport": zmq()})
    assert "agent.model" in relayrl("serve", "inference", config, status=2).stderr


@pytest.mark.slow
def test_monitors_are_shown_metrics_while_it_serves(linear):
    shown, transport = [], zmq()
    monitor = types.SimpleNamespace(record=lambda *metrics: shown.append(metrics), close=lambda: None)
    entry = Entry("monitor", Offer("list", attrs.make_class("ListConfig", []), lambda *_: monitor), "tests")
    registry().entries.append(entry)
    try:
        with serving(transport, linear, monitors=[{"name": "list"}]), Agent(served(transport)) as agent:
            agent.request_actions(agent.new_actors(3), [SEEN] * 3)
            source, step, values = wait_for(lambda: next((each for each in shown if each[1]), None))
    finally:
        registry().entries.remove(entry)
    assert (source, step, values["batch_size"], values["model_version"]) == ("inference_server", 1, 3, 0)
    assert values["requests_per_second"] > 0 and values["latency_p99_seconds"] > 0
