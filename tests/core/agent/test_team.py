import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, InputError, ModelError, load_model, load_models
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_example_runs():
    program = [sys.executable, Path(__file__).parents[3] / "examples/team_loop.py", "2000"]
    assert (
        "Mean return: -"
        in subprocess.run(program, capture_output=True, text=True, env=environment(), check=True).stdout
    )


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    """Two runs of the team, with other weights."""
    folders = [tmp_path_factory.mktemp("team") for _ in range(2)]
    for seed, folder in enumerate(folders):
        config = {
            "run": {"out": folder, "seed": seed},
            "algorithm": {"name": "ippo"},
            "agent": {"learn": True},
        }
        with Agent(config, spaces=SPACES) as agent:
            agent.new_actor(policy="scout").request_action(0)
    return folders


def output_of(run, policy, observation):
    (bundle,) = (
        each for each in (run / "model").iterdir() if policy in load_model(each).metadata.meaning.agents
    )
    return load_model(bundle).forward([observation])[0]


@pytest.mark.slow
def test_some_actors_of_a_team_take_their_own_policies_from_a_run(teams):
    with Agent(model=teams[0], spaces=SPACES) as agent:
        scout, tank, other = (agent.new_actor(policy=name) for name in ("scout", "tank", "tank"))
        agent.update_model(teams[1], actors=[scout, tank])
        np.testing.assert_allclose(scout.request_action(1).output, output_of(teams[1], "scout", 1), atol=1e-7)
        np.testing.assert_allclose(
            tank.request_action([0.5]).output, output_of(teams[1], "tank", [0.5]), atol=1e-7
        )
        np.testing.assert_allclose(
            other.request_action([0.5]).output, output_of(teams[0], "tank", [0.5]), atol=1e-7
        )


def test_a_model_for_other_spaces_is_refused_for_an_actor_of_a_team(teams):
    models = load_models(teams[0]).values()
    scouts = next(model for model in models if "scout" in model.metadata.meaning.agents)
    with Agent(spaces=SPACES) as agent:
        scout, tank = (agent.new_actor(policy=name) for name in SPACES)
        with pytest.raises(ModelError, match="The model is for"):
            agent.update_model(scouts, actors=[scout, tank])
        assert set(agent.get_model_version().values()) == {-1}


@pytest.mark.parametrize("whole_team", [True, False])
def test_updating_a_shared_model_does_not_get_round_a_pin(teams, whole_team):
    runs = teams if whole_team else [load_models(run).popitem()[1] for run in teams]
    with Agent({"agent": {"model_mode": "shared"}}, runs[0], spaces=SPACES if whole_team else None) as agent:
        actor = agent.new_actor(policy="tank" if whole_team else None)
        agent.pin(runs[0])
        version = agent.get_model_version(actor)
        with pytest.raises(ModelError, match="unpin"):
            agent.update_model(runs[1], actors=actor)
        assert agent.get_model_version(actor) == version
        agent.unpin()
        agent.update_model(runs[1], actors=actor)
        assert agent.get_model_version(actor) > version


def test_a_team_without_actors_reports_its_models_version(teams):
    with Agent(model=teams[0], spaces=SPACES) as agent:
        assert agent.get_stats()["model_version"] == 0
    with Agent(spaces=SPACES) as agent:
        assert agent.get_stats()["model_version"] == -1


def test_a_team_restarts_with_its_actors(teams):
    with Agent({"agent": {"model": teams[0]}}, spaces=SPACES) as agent:
        tank = agent.new_actor(policy="tank")
        agent.restart({"agent": {"model": teams[1]}})
        np.testing.assert_allclose(
            tank.request_action([0.5]).output, output_of(teams[1], "tank", [0.5]), atol=1e-7
        )
