import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, InputError
from tests.links import started
from tests.processes import environment, free_port, write_config

SPACES = {"scout": (gym.Discrete(2), gym.Discrete(2)), "tank": (gym.Box(-1, 1, (1,)), gym.Discrete(3))}


def play(agent, rng):
    """The scout earns by repeating what it sees, and the tank by choosing its last option."""
    scout, tank = (agent.new_actor(policy=name) for name in SPACES)
    earned = []
    for _ in range(150):
        for _ in range(8):
            seen, state = int(rng.integers(2)), rng.random((2, 2))
            earned.append(
                (
                    scout.request_action(seen, state=state).value == seen,
                    agent.request_actions([tank], [[0.5]], state=state)[0].value == 2,
                )
            )
            scout.flag_last_action(earned[-1][0])
            tank.flag_last_action(earned[-1][1], True, [0.5], final_state=state)
        agent.flush()
    return np.mean(earned[-100:], 0)


@pytest.mark.parametrize("served", [False, True])
def test_a_team_learns_and_its_models_are_used_again(served, tmp_path):
    algorithm = {"name": "mappo", "n_steps": 64, "learning_rate": 5e-3, "gamma": 0.0}
    link = {"transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}} if served else {}
    config = write_config(
        tmp_path / "run.toml",
        {"run": {"out": "run"}, "algorithm": algorithm, "agent": {"learn": True}} | link,
    )
    with (
        started("serve", "training", config, log=tmp_path / "log")
        if served
        else contextlib.nullcontext() as server
    ):
        with Agent(config, spaces=SPACES) as agent:
            assert min(play(agent, np.random.default_rng(0))) > 0.9
            actor = agent.new_actor(policy="scout")
            for state, words in [(None, "had a state"), ([1], "state has shape")]:
                with pytest.raises(InputError, match=words):
                    actor.request_action(0, state=state)
        if served:
            server.terminate()
            server.wait(30)
    with Agent({"sinks": [{"name": "memory"}]}, tmp_path / "run", spaces=SPACES) as agent:
        with pytest.raises(InputError, match="one of: scout, tank"):
            agent.new_actor()
        tank = agent.new_actor(policy="tank")
        for change in (agent.update_model, agent.pin, lambda _: agent.unpin()):
            change(tmp_path / "run")
            assert tank.request_action([0.5]).value == 2
    assert [each.agent for each in agent.get_trajectory_memory()[tank.id]] == ["tank"]


def test_the_example_runs():
    program = [sys.executable, Path(__file__).parents[3] / "examples/team_loop.py", "2000"]
    assert (
        "Mean return: -"
        in subprocess.run(program, capture_output=True, text=True, env=environment(), check=True).stdout
    )
