"""A live service: bad clients, the disk queue, pins, canaries and overlapping deploys."""

import contextlib
import resource
import shutil
import signal
import subprocess

import attrs
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from relayrl_core import (
    Agent,
    Checkpoint,
    Context,
    InputError,
    RelayError,
    Spaces,
    Wire,
    load_model,
    read_trajectories,
    train,
)
from tests.links import converse, enqueue, experience, new_sender, started
from tests.parts import chosen
from tests.processes import COMMAND, free_port, wait_for, write_config
from tests.tasks import Counter, small_run

SEEN, CHOICE = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)
PPO = {"name": "ppo", "n_steps": 16, "n_epochs": 2, "network": {"hidden": [8]}}
SAC = {"name": "sac", "learning_starts": 8, "batch_size": 8, "network": {"hidden": [8]}}


class Server:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "log"
        self.link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 60}

    def config(self, algorithm=PPO, **run):
        tables = {"run": {"out": "run"} | run, "algorithm": algorithm, "transport": self.link}
        return write_config(
            self.folder / "c.toml", tables | {"sinks": [{"name": "arrow", "directory": "episodes"}]}
        )

    @contextlib.contextmanager
    def running(self, algorithm=PPO, **run):
        with started("serve", "training", self.config(algorithm, **run), "--resume", log=self.log) as process:
            yield process
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0, self.log.read_text()

    def agent(self, model=None, patience=60, **table):
        tables = {"agent": {"learn": True} | table, "transport": self.link | {"connect_seconds": patience}}
        return Agent(tables, model, observation_space=SEEN, action_space=CHOICE)

    def saved(self):
        return Checkpoint.read(self.folder / "run" / "checkpoint.safetensors")

    def stored(self):
        return list(read_trajectories(self.folder / "episodes"))


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    class Unbounded(Counter):
        observation_space = SEEN

    return load_model(train(small_run(256), tmp_path_factory.mktemp("good"), env=Unbounded).model)


def play(actor, episodes, seen=1.0, reward=1.0):
    for _ in range(episodes):
        actions = [actor.request_action([seen]) for _ in range(4)]
        actor.flag_last_action(reward)
    return actions


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO | {"normalize_rewards": True}, SAC], ids=["ppo", "sac"])
def test_an_absurd_trajectory_is_stored_and_named_but_not_learned_from(server, algorithm):
    algorithm = algorithm | {"normalize_observations": True}
    for _ in range(2):
        with server.running(algorithm), server.agent() as agent:
            actor = agent.new_actor()
            for value in (1e15, -1e30):
                play(actor, 1, seen=value)
                play(actor, 1, reward=value)
                play(actor, 8)
                agent.flush()
    saved = server.saved()
    assert saved.counters["faults"] == {"rejected_steps": 32, "skipped_updates": 0}
    assert saved.counters["updates"] and set(saved.counters["returns"]) == {1}
    assert (
        max(np.abs(array).max(initial=0) for array in saved.state.arrays.values() if array.dtype.kind == "f")
        < 1e4
    )
    assert sum(map(len, server.stored())) == saved.counters["steps"] == 160
    assert (
        f"-{psutil.Process().pid}') are in trajectories with a value beyond run.value_limit"
        in server.log.read_text()
    )


def test_an_update_that_overflows_is_undone_and_an_impossible_log_probability_is_refused(server):
    own, wire = Spaces(SEEN, CHOICE), Wire()
    endpoint = chosen("transport", **server.link).build(Context()).connect("training")
    with server.running(PPO | {"batch_size": 4}, value_limit=1e38), contextlib.closing(endpoint):
        sender = new_sender(own)
        converse(sender, endpoint, wire, lambda message: message.kind == "status")
        before = server.saved().state.arrays
        for episode, (log_prob, answer) in enumerate([(-1000, "refused"), (-79, "status")]):
            sent = experience(own, 16, episode=episode)
            log_probs = np.float32([-0.7] * 15 + [log_prob])
            sent.batches["default"] = attrs.evolve(sent.batches["default"], log_probs=log_probs)
            enqueue(sender, sent)
            converse(
                sender, endpoint, wire, lambda m, kind=answer: m.kind == kind and m.fields.get("ack", 2) == 2
            )
    assert server.saved().counters["faults"]["skipped_updates"] == 1
    np.testing.assert_equal(server.saved().state.arrays, before)
    assert "log-probability of -1000" in server.log.read_text()


def test_a_replay_that_is_already_poisoned_resumes(tmp_path, caplog):
    config = {"run": {"steps": 40}, "algorithm": SAC | {"normalize_observations": True}}
    train(config, tmp_path, env=Counter)
    saved = Checkpoint.read(tmp_path / "checkpoint.safetensors")
    saved.state.arrays["replay.rewards"][3] = 1e30
    saved.state.arrays["replay.observation."][10] = saved.state.arrays["features.mean"][:] = 1e15
    saved.write(tmp_path / "checkpoint.safetensors")
    assert train(config | {"run": {"steps": 200}}, tmp_path, env=Counter, resume=True).steps == 200
    assert "3 steps of the saved replay" in caplog.text
    assert Checkpoint.read(tmp_path / "checkpoint.safetensors").state.arrays["features.mean"] < 2


@pytest.mark.slow
def test_clients_find_a_new_server_that_knows_no_spaces(server):
    with server.agent() as agent:
        actor = agent.new_actor()
        for out in ("first", "run"):
            with server.running(out=out):
                play(actor, 2)
                agent.flush()
    assert server.saved().counters["steps"] == 8


@pytest.mark.slow
def test_the_next_agent_delivers_what_was_left_once(server, good, tmp_path, caplog):
    queue = tmp_path / "queue"
    with (
        server.agent(good, 0.2, queue_directory=queue) as first,
        server.agent(good, 0.2, queue_directory=queue) as second,
    ):
        play(first.new_actor(), 3)
        play(second.new_actor(), 2)
    assert "stay on disk" in caplog.text
    for file in list(queue.glob("*.queue")):  # As if their owners had died before the acknowledgement came.
        shutil.copy(file, file.with_stem(file.stem + "-again"))
    (queue / "damaged.queue").write_bytes(b"x" * 5000)
    with server.running(SAC), server.agent(queue_directory=queue):
        pass
    assert server.saved().counters["steps"] == sum(map(len, server.stored())) == 20
    assert [file.name for file in queue.glob("*.queue")] == ["damaged.queue"]
    assert "damaged.queue cannot be delivered" in caplog.text


def test_a_queue_of_other_spaces_is_left_alone(server, good, tmp_path, caplog):
    with server.agent(good, 0.1, queue_directory=tmp_path / "queue") as agent:
        play(agent.new_actor(), 1)
    tables = {"agent": {"learn": True, "queue_directory": tmp_path / "queue"}, "transport": server.link}
    Agent(tables, observation_space=SEEN, action_space=spaces.Discrete(3)).shutdown()
    assert "other spaces" in caplog.text and len(list((tmp_path / "queue").glob("*.queue"))) == 1


@pytest.mark.parametrize("when_full", ["error", "drop"])
def test_a_full_queue_follows_when_full(server, good, tmp_path, when_full):
    with server.agent(
        good, 0.1, queue_directory=tmp_path / "q", queue_megabytes=0.001, when_full=when_full
    ) as agent:
        play(actor := agent.new_actor(), 20)
        wait_for(lambda: agent.get_stats()["queue_megabytes"] > 0.001)
        with (
            pytest.raises(RelayError, match="queue_megabytes")
            if when_full == "error"
            else contextlib.nullcontext()
        ):
            play(actor, 1)
        assert (agent.get_stats()["dropped_steps"] >= 4) == (when_full == "drop")


@pytest.mark.slow
def test_pins_and_canaries_act_on_their_model_and_stored_steps_say_so(server, good):
    tags = {"arm": '=canary, "é"\n'}
    with server.running(), server.agent() as agent:
        wait_for(lambda: agent.get_stats()["model_version"] == 0)
        agent.pin(good)
        usual, canary = agent.new_actor(), agent.new_actor(model=good, tags=tags)
        drawn = play(usual, 8) + play(canary, 8)
        agent.flush()
        logits = good.forward([[1.0]])[0]
        assert [a.log_prob for a in drawn] == pytest.approx(
            [(logits - np.logaddexp(*logits))[a.value] for a in drawn]
        )
        assert agent.get_stats()["model_version"] == 0
        agent.unpin()
        play(usual, 4, seen=2.0)
        wait_for(lambda: agent.get_model_version(usual) == 1)
        assert agent.get_model_version(canary) == 0
        with pytest.raises(InputError, match="at most 256 characters"):
            agent.new_actor(tags={"arm": 1})
    assert (server.saved().counters["stale_steps"], server.saved().counters["updates"]) == (64, 1)
    stored = server.stored()
    assert [each.tags for each in stored] == [{}] * 8 + [tags] * 8 + [{}] * 4
    assert [set(each.model_ids) == {good.id} for each in stored] == [True] * 16 + [False] * 4
    assert stored[15].log_probs.tolist() == [action.log_prob for action in drawn[4:]]


def test_checkpoint_seconds_saves_while_nothing_comes(server):
    with server.running(checkpoint_seconds=0.1), server.agent() as agent:
        play(agent.new_actor(), 1)
        agent.flush()
        wait_for(lambda: server.saved().counters["steps"] == 4)


@pytest.mark.slow
def test_two_agents_overlap_on_one_learners_folder(tmp_path):
    def agent():
        tables = {"agent": {"learn": True}, "algorithm": SAC, "run": {"out": tmp_path}}
        return Agent(tables, observation_space=SEEN, action_space=CHOICE)

    with agent() as old:
        play(old.new_actor(), 1)
        with agent() as aborted:
            play(aborted.new_actor(), 2)
        new = agent()
        play(actor := new.new_actor(), 3)
    with new:
        play(actor, 4)
        wait_for(lambda: new.get_stats()["model_version"] > 0)
    assert Checkpoint.read(tmp_path / "checkpoint.safetensors").counters["steps"] == 40


@pytest.mark.slow
def test_acting_goes_on_however_often_the_learner_dies(tmp_path, good, monkeypatch, caplog):
    monkeypatch.setattr("relayrl_core.builtin.processes.children._LONGEST_PAUSE", 0.05)
    others = set(psutil.Process().children())
    with Agent({"agent": {"learn": True}, "algorithm": PPO, "run": {"out": tmp_path}}, good) as agent:
        assert agent.get_stats()["model_version"] == 0
        actor = agent.new_actor()
        for _ in range(6):
            (child,) = wait_for(lambda: set(psutil.Process().children()) - others)
            others.add(child)
            child.kill()
            play(actor, 1)
    assert "died 6 times" in caplog.text
    assert Checkpoint.read(tmp_path / "checkpoint.safetensors").counters["steps"] == 24


@pytest.mark.slow
def test_the_surplus_of_clients_waits_at_the_limit_of_open_files(server):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))

    words = [*COMMAND, "serve", "training", server.config(checkpoint_steps=8), "--json"]
    with server.log.open("w") as log, subprocess.Popen(words, stderr=log, preexec_fn=limit) as process:
        try:
            with server.agent() as first, contextlib.ExitStack() as stack:
                play(actor := first.new_actor(), 1)
                surplus = [stack.enter_context(server.agent()) for _ in range(30)]
                wait_for(lambda: "limit of 40 open files" in server.log.read_text())
                play(actor, 20)
                first.flush()
                waiting = next(agent for agent in surplus[::-1] if agent.get_stats()["model_version"] < 0)
                for agent in set(surplus) - {waiting}:
                    agent.shutdown()
                play(waiting.new_actor(), 1)
            assert process.poll() is None and server.saved().counters["steps"] == 88
        finally:
            process.kill()


@pytest.mark.slow
def test_stored_steps_name_their_agent(tmp_path):
    env = {"name": "pettingzoo", "id": "tests.teams:Guess", "kwargs": {"names": ["red", "blue"]}, "count": 1}
    sinks = [{"name": "csv", "directory": tmp_path / "episodes"}]
    for way, more in enumerate([{}, {"collectors": {"count": 1}}]):
        train(small_run(8, env=env, algorithm={"name": "ippo"}, sinks=sinks, **more), tmp_path / str(way))
        assert {each.agent for each in read_trajectories(tmp_path / "episodes")} == {"red", "blue"}
