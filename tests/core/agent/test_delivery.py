import contextlib
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from relayrl_core import Agent, RelayError, load_model, read_trajectories, train
from tests.processes import environment, wait_for
from tests.tasks import Counter, linear_onnx, small_run

ZEROS = np.zeros(4, np.float32)


def episode(actor, reward):
    actor.request_action(ZEROS)
    actor.flag_last_action(reward)


def gated(when_full):
    config = {
        "agent": {"buffer_size": 2, "when_full": when_full},
        "sinks": [{"name": "memory"}, {"name": "gate"}],
    }
    return Agent(config, load_model(linear_onnx()))


@pytest.mark.slow
def test_every_step_arrives_once_while_models_routers_and_actors_change(agent):
    actors, taken = agent.new_actors(8, max_traj_length=7), {}

    def play(actor):
        taken[actor.id] = 0
        with contextlib.suppress(RelayError):
            for step in itertools.count():
                action = actor.request_action(np.full(4, step, np.float32))
                assert action.value[0] == step + action.version
                taken[actor.id] += 1
                if step % 10 == 9:
                    actor.flag_last_action()

    with ThreadPoolExecutor(8) as pool:
        players = [pool.submit(play, actor) for actor in actors]
        try:
            wait_for(lambda: len(taken) == 8 and min(taken.values()) > 10)
            for version in range(1, 9):
                agent.update_model(load_model(linear_onnx(version)))
                agent.scale_throughput(3 if version % 2 else -3)
                if version % 2:
                    agent.remove_actor(actors[version])
        finally:
            agent.shutdown()
        for player in players:
            player.result()
    memory = agent.get_trajectory_memory()
    for actor in actors:
        steps, values, versions = (
            np.concatenate([getattr(piece, name) for piece in memory[actor.id]])
            for name in ("observations", "actions", "versions")
        )
        assert steps[:, 0].tolist() == list(range(taken[actor.id]))
        np.testing.assert_array_equal(values[:, 0], steps[:, 0] + versions)


ENDINGS = {
    "exit": "",
    "shutdown": "agent.shutdown(); os._exit(0)",
    "restart": "agent.restart(); os._exit(0)",
    "remove": "agent.remove_actor(actor); agent.flush(); os._exit(0)",
    "exception": "try:\n with agent: 1 / 0\nfinally: os._exit(0)",
}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_unfinished_episode_is_flushed(tmp_path, ending):
    program = f"""
import os
from relayrl_core import Agent, load_model
from tests.tasks import linear_onnx
agent = Agent({{"sinks": [{{"name": "arrow", "directory": "episodes"}}]}}, load_model(linear_onnx()))
actor = agent.new_actor()
actor.request_action([1, 2, 3, 4])
actor.request_action([1, 2, 3, 4], reward=5)
{ENDINGS[ending]}
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment(), check=True, timeout=60)
    (stored,) = read_trajectories(tmp_path / "episodes")
    assert (stored.rewards.tolist(), stored.complete, stored.terminated) == ([5, 0], False, False)


@pytest.mark.parametrize(
    ("when_full", "stored"), [("wait", [0, 1, 2]), ("error", [0, 1, 9]), ("drop", [0, 1])]
)
def test_a_full_buffer_does_as_it_is_told(gate, when_full, stored):
    with gated(when_full) as agent:
        actor = agent.new_actor()
        gate.open.clear()
        episode(actor, 0)
        episode(actor, 1)
        if when_full == "wait":
            threading.Timer(0.1, gate.open.set).start()
        with pytest.raises(RelayError, match="full") if when_full == "error" else contextlib.nullcontext():
            episode(actor, 2)
        assert gate.open.is_set() == (when_full == "wait")
        gate.open.set()
        agent.flush()
        if when_full == "error":
            actor.flag_last_action(9)
        assert agent.get_stats()["dropped_steps"] == (when_full == "drop")
    assert [trajectory.rewards[0] for trajectory in gate.stored] == stored


def test_a_failing_sink_raises_and_loses_nothing(gate):
    agent = gated("wait")
    actor = agent.new_actor()
    gate.broken = True
    episode(actor, 1)
    with pytest.raises(RelayError, match=r'"gate" failed.*No space left'):
        wait_for(lambda: actor.request_action(ZEROS) is None)
    with pytest.raises(RelayError, match="No space left"):
        agent.shutdown()
    gate.broken = False
    agent.shutdown()
    assert gate.stored[0].rewards.tolist() == [1]
    assert [each.id for each in gate.stored] == [each.id for each in agent.get_trajectory_memory()[actor.id]]


def test_the_memory_sink_says_when_it_drops(caplog):
    with Agent({"sinks": [{"name": "memory", "capacity": 2}]}, load_model(linear_onnx())) as agent:
        actor = agent.new_actor()
        for reward in range(3):
            episode(actor, reward)
        assert [each.rewards[0] for each in agent.get_trajectory_memory(clear=True)[actor.id]] == [1, 2]
        assert agent.get_trajectory_memory() == {}
        assert agent.get_stats()["dropped_steps"] == 1
    assert "dropped" in caplog.text


@pytest.mark.slow
def test_a_signal_handler_can_shut_down_in_the_middle_of_a_request(tmp_path):
    program = """
import signal, numpy
from relayrl_core import Agent, RelayError, load_model
from tests.tasks import linear_onnx
agent = Agent({"sinks": [{"name": "memory"}]}, load_model(linear_onnx()))
signal.signal(signal.SIGTERM, lambda *_: agent.shutdown())

class Interrupted(list):
    def __array__(self, *_, **__):
        signal.raise_signal(signal.SIGTERM)
        return numpy.zeros(4)

actor = agent.new_actor()
actor.request_action([1, 2, 3, 4])
try:
    actor.request_action(Interrupted())
except RelayError as error:
    print([len(each) for each in agent.get_trajectory_memory()[actor.id]], error)
"""
    command = [sys.executable, "-c", program]
    said = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60).stdout
    assert said.startswith("[1]")
    assert "shut down" in said


@pytest.mark.slow
def test_dropping_strands_no_part_of_an_episode_that_was_cut_for_a_learner(gate, tmp_path):
    model = train(small_run(128), tmp_path / "first", env=Counter).model
    table = {"learn": True, "buffer_size": 1, "when_full": "drop", "max_traj_length": 5, "send_seconds": 999}
    config = small_run(run={"out": tmp_path / "run"}, agent=table, sinks=[{"name": "gate"}]) | {"env": {}}
    spaces = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}
    with Agent(config, model, **spaces) as agent:
        actor = agent.new_actor()
        for step in range(13):
            actor.request_action([step])
            if step == 5:
                agent.flush()
                gate.open.clear()
        actor.flag_last_action()
        gate.open.set()
    assert [len(piece) for piece in gate.stored] == [5, 5]
    assert agent.get_stats()["dropped_steps"] == 3
