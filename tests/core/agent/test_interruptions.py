"""Signals and forks in the middle of an agent's life."""

import contextlib
import inspect
import itertools
import subprocess
import sys

import numpy as np
import pytest

from relayrl_core import Agent, Checkpoint, read_trajectories, train
from tests.processes import environment
from tests.tasks import Counter, small_run

pytestmark = pytest.mark.slow

RECORDING = tuple(
    f"relayrl_core.{part}" for part in ("builtin.live", "training.sinks", "data.steps", "data.metrics")
)
SPACES = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}


@contextlib.contextmanager
def interrupted_at(place):
    """Raises at one of the places where a signal's handler can: the start of a function, or after a built-in."""
    passed = itertools.count()

    def watch(frame, event, _):
        ours = frame.f_globals["__name__"].startswith(RECORDING)
        # Python ignores what is raised while it closes a generator.
        ours &= not frame.f_code.co_flags & inspect.CO_GENERATOR
        if ours and event in ("call", "c_return") and next(passed) == place:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize(("learn", "earlier"), [(False, 0), (False, 20), (True, 0)])
def test_wherever_ctrl_c_comes_each_action_that_was_given_is_stored_once(tmp_path, learn, earlier):
    model = train(small_run(128), tmp_path / "first", env=Counter).model
    table = {"learn": learn, "max_traj_length": earlier + 2, "send_seconds": 999}
    config = small_run(run={"out": tmp_path / "run"}, agent=table, sinks=[{"name": "memory"}]) | {"env": {}}
    given = {}
    with Agent(config, model, **SPACES) as agent:
        for place in itertools.count():
            actor, finished = agent.new_actor(), False
            for step in range(earlier):  # Long pieces take another way.
                actor.request_action(np.float32([step]))
            given[actor.id] = earlier
            with interrupted_at(place):
                for step in range(earlier, earlier + 3):
                    actor.request_action(np.float32([step]))
                    given[actor.id] += 1
                actor.flag_last_action(1.0)
                finished = True
            agent.remove_actor(actor)
            if finished:
                break
    assert place > 30
    memory, total = agent.get_trajectory_memory(), 0
    for actor, count in given.items():
        stored = [step for piece in memory.get(actor, ()) for step in piece.observations[:, 0]]
        assert stored in (list(range(count)), list(range(count + 1)))
        total += len(stored)
    if learn:
        assert Checkpoint.read(tmp_path / "run" / "checkpoint.safetensors").counters["steps"] == total


def run(program, folder):
    start = "import os\nfrom relayrl_core import *\nfrom tests.tasks import Counter, linear_onnx\n"
    command = [sys.executable, "-c", start + program]
    return subprocess.run(
        command, cwd=folder, env=environment(), check=True, text=True, stdout=subprocess.PIPE
    ).stdout


def test_a_fork_may_act_but_refuses_to_record(tmp_path):
    program = """
plain = Agent(model=load_model(linear_onnx())).new_actor()
recording = Agent({"sinks": [{"name": "arrow", "directory": "episodes"}]}, load_model(linear_onnx())).new_actor()
recording.request_action([1, 2, 3, 4])
if os.fork():
    assert os.wait()[1] == 0
else:
    print(plain.request_action([1, 2, 3, 4]).value)
    try:
        recording.request_action([1, 2, 3, 4])
    except RelayError as error:
        print(error)
"""
    value, refusal = run(program, tmp_path).splitlines()
    assert value == "[1. 2.]" and "Make one after the fork" in refusal
    assert [len(each) for each in read_trajectories(tmp_path / "episodes")] == [1]


def test_a_fork_that_lives_on_does_not_keep_the_learner_from_saving(tmp_path):
    program = f"""
spaces = dict(observation_space=Counter.observation_space, action_space=Counter.action_space)
with Agent({small_run(run={"out": "run"}, agent={"learn": True}) | {"env": {}}!r}, **spaces) as agent:
    agent.new_actor().request_action([0])
    reading, writing = os.pipe()
    if not os.fork():
        os.close(writing)
        os.read(reading, 1)  # Until the program ends.
        os._exit(0)
"""
    run(program, tmp_path)
    assert Checkpoint.read(tmp_path / "run" / "checkpoint.safetensors").counters["steps"] == 1
