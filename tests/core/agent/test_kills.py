"""What a program has acted outlives it, with no key set."""

import contextlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

from relayrl_core import Agent, RelayError, read_trajectories, train
from tests.links import started
from tests.processes import environment, free_port, wait_for, write_config
from tests.tasks import Counter, small_run

START = """
import itertools, os, sys, time
from gymnasium import spaces
from relayrl_core import Agent
from tests.tasks import Counter
SPACES = dict(observation_space=Counter.observation_space, action_space=Counter.action_space)
"""
SPACES = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(train(small_run(128), tmp_path_factory.mktemp("first"), env=Counter).model)


@contextlib.contextmanager
def killed_after(folder, program):
    (folder / "program.py").write_text(f"{START}{program}\nsys.stdin.read()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "program.py"], cwd=folder, env=environment(), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def steps_on_disk(folder):
    """In a copy, whose locks nobody holds."""
    shutil.rmtree(copy := folder.with_name("copy"), ignore_errors=True)
    with contextlib.suppress(OSError, RelayError):
        return sum(map(len, read_trajectories(shutil.copytree(folder, copy))))
    return 0


def counted(folder):
    pieces = sorted(read_trajectories(folder), key=lambda piece: piece.first_step)
    return [int(step) for piece in pieces for step in piece.observations[:, 0]]


@pytest.mark.slow
def test_an_unfinished_episode_is_hidden_while_its_writer_lives_and_one_trajectory_after_a_kill(tmp_path):
    program = """
seen = spaces.Dict(at=spaces.Box(0, 99, (1,)), pair=spaces.Tuple([spaces.Discrete(2)] * 2))
sinks = [{"name": name, "directory": name} for name in ("arrow", "csv")]
agent = Agent({"sinks": sinks}, observation_space=seen, action_space=spaces.Discrete(3))
actor = agent.new_actor(max_traj_length=5, tags={"arm": "a"})
for step in range(9):
    actor.record({"at": [step], "pair": (0, 1)}, 1, reward=step, mask=[1, 1, 0] if step == 7 else None)
    if step in (2, 6, 8):
        agent.flush()
actor.override(2)
"""
    with killed_after(tmp_path, program):
        for name in ("arrow", "csv"):
            wait_for(lambda name=name: steps_on_disk(tmp_path / name) == 9)
            assert [len(each) for each in read_trajectories(tmp_path / name)] == [5]
        wait_for(
            lambda: (
                steps_on_disk(tmp_path / "csv")
                and [*read_trajectories(tmp_path / "copy")][-1].actions[-1] == 2
            )
        )
    for name in ("arrow", "csv"):
        for _ in ("as the kill left it", "stored by the next sink"):
            _, rest = read_trajectories(tmp_path / name)
            assert rest.observations["at"][:, 0].tolist() == [5, 6, 7, 8]
            assert (rest.rewards.tolist(), rest.actions.tolist()) == ([6, 7, 8, 0], [1, 1, 1, 2])
            assert (rest.first_step, rest.complete, rest.tags) == (5, False, {"arm": "a"})
            assert rest.masks[:, 2].tolist() == [True, True, False, True]
            Agent({"sinks": [{"name": name, "directory": tmp_path / name}]}).shutdown()
        assert not list((tmp_path / name).glob("*unfinished*"))


@pytest.mark.slow
def test_a_team_that_is_never_idle_and_an_actors_own_environment_are_kept(tmp_path, model):
    program = f"""
import threading, numpy
class Slow(list):
    def __array__(self, *_, **__):
        time.sleep(0.02)  # With the actor's lock held.
        return numpy.float32(self[:])
class Stuck(Counter):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)
def sink(name):
    return {{"agent": {{"send_seconds": 0.1}}, "sinks": [{{"name": "arrow", "directory": name}}]}}
own = Agent(sink("own"), {model!r}).new_actor(max_traj_length=50)
own.set_env(lambda: Stuck(length=10**6))
threading.Thread(target=own.run_env_with, args=({{"name": "ppo", "n_steps": 32}}, 10**6)).start()
class Crawling(Counter):
    def step(self, action):
        time.sleep(0.3)
        return super().step(action)
scored = Agent(sink("scored"), {model!r}).new_actor()
scored.set_env(lambda: Crawling(length=999))
threading.Thread(target=scored.run_env_eval).start()
actor = Agent(sink("team"), spaces={{"scout": tuple(SPACES.values())}}).new_actor(policy="scout")
for step in range(999):
    actor.record(Slow([step]), 0)
"""
    with killed_after(tmp_path, program):
        wait_for(lambda: steps_on_disk(tmp_path / "team") > 10 and steps_on_disk(tmp_path / "own") > 100)
        wait_for(lambda: steps_on_disk(tmp_path / "own") % 50 and steps_on_disk(tmp_path / "scored") > 1)
    assert counted(tmp_path / "scored")[:2] == [0, 1]
    for name in ("team", "own"):
        assert (steps := counted(tmp_path / name)) == sorted(set(steps)) and steps[:10] == list(range(10))
    assert 10 < len(counted(tmp_path / "team")) < 999


@pytest.mark.slow
def test_episodes_that_are_cut_for_a_learner_reach_the_sink_whole_and_leave_nothing_behind(tmp_path, model):
    sinks = [{"name": "arrow", "directory": tmp_path / "episodes"}]
    table = {"learn": True, "send_seconds": 999, "max_traj_length": 10}
    config = small_run(run={"out": tmp_path / "run"}, agent=table, sinks=sinks) | {"env": {}}
    with Agent(config, model, **SPACES) as agent:
        actor = agent.new_actor()
        for step in range(24):
            actor.request_action([step], reward=step)
            if step % 3 == 0:
                agent.flush()
                assert steps_on_disk(tmp_path / "episodes") == step + 1
                assert counted(tmp_path / "copy") == list(range(step + 1))
        actor.flag_last_action(24)
        assert agent.get_stats()["steps"] == 24
    stored = list(read_trajectories(tmp_path / "episodes"))
    assert [len(each) for each in stored] == [10, 10, 4]
    assert np.concatenate([each.rewards for each in stored]).tolist() == list(range(1, 25))
    assert not (tmp_path / "run" / "queue").exists() and not list(tmp_path.glob("episodes/*unfinished*"))


@pytest.mark.slow
def test_the_same_program_delivers_what_it_acted_before_its_server_ever_answered(tmp_path, model, state_home):
    link = {"transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 60}}
    table = {"learn": True, "buffer_size": 2, "when_full": "error"}
    program = f"""
agent = Agent({link | {"agent": table}!r}, {model!r})
if os.path.exists("episodes"):
    sys.exit(agent.shutdown())
actor = agent.new_actor()
if not os.fork():
    sys.exit()  # Its exit must leave the queue's file alone.
os.wait()
for step in range(300):
    actor.request_action([step])
    if step < 290:
        actor.flag_last_action(1.0)
while agent.get_stats()["steps"] < 299:
    time.sleep(0.01)
agent._state.outputs.learner.store()
print(flush=True)
"""
    with killed_after(tmp_path, program) as process:
        assert process.stdout.readline()
    sinks = [{"name": "arrow", "directory": "episodes"}]
    served = write_config(
        tmp_path / "c.toml", small_run(run={"out": "run", "steps": 10**6}, sinks=sinks) | link | {"env": {}}
    )
    (tmp_path / "episodes").mkdir()
    with (
        started("serve", "training", served, log=tmp_path / "log"),
        killed_after(tmp_path, program) as process,
    ):
        assert process.wait(60) == 0
    assert sorted(counted(tmp_path / "episodes")) == list(range(299))
    assert not (state_home / "relayrl" / "agents").exists()


def test_a_state_folder_that_cannot_be_written_is_refused_with_a_remedy(tmp_path, model, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    link = {"transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}}
    with pytest.raises(RelayError, match=r"agent\.queue_directory"):
        Agent(link | {"agent": {"learn": True}}, model)
    Agent(link | {"agent": {"learn": True, "queue_directory": tmp_path / "queue"}}, model).shutdown()


@pytest.mark.slow
def test_an_episode_that_has_just_ended_is_on_disk_as_soon_as_an_unfinished_one(tmp_path):
    program = """
import relayrl_core.builtin.live.agent.routers
relayrl_core.builtin.live.agent.routers._SECONDS_TO_FLUSH = 9999  # So that only the agent's timer can flush.
config = {"agent": {"send_seconds": 0.3}, "sinks": [{"name": "arrow", "directory": "episodes"}]}
actor = Agent(config, **SPACES).new_actor()
for step in range(3):
    actor.record([step], 0)
actor.flag_last_action(1.0)
"""
    with killed_after(tmp_path, program):
        wait_for(lambda: steps_on_disk(tmp_path / "episodes") == 3)
    assert counted(tmp_path / "episodes") == [0, 1, 2]
