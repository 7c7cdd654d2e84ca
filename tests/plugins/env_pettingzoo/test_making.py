import gymnasium
import pettingzoo
import pytest

from relayrl_core import ConfigError, Context, evaluate, train
from tests.parts import chosen
from tests.processes import ROOT, relayrl_json
from tests.teams import Guess


def run(out, algorithm="ippo", **env):
    tables = {"env": {"name": "pettingzoo", **env}, "algorithm": {"name": algorithm}}
    return train({"run": {"steps": 6}, **tables}, out)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["mpe2:mpe/simple_spread-v4", "mpe2.simple_spread.simple_spread:parallel_env"]
)
def test_an_id_or_a_factory_is_made_with_its_arguments(tmp_path, name):
    result = run(tmp_path, id=name, kwargs={"N": 2, "max_cycles": 3})
    assert result.episodes == 2
    assert evaluate(result.model, 2) == evaluate(result.model, 2) != evaluate(result.model, 2, seed=1)


def test_a_class_in_a_file_may_number_its_agents(tmp_path):
    assert run(tmp_path, id=f"{ROOT / 'tests' / 'teams.py'}:Guess", kwargs={"names": [0, 1]}).episodes == 6


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": "mpe2:mpe/simple_sprad-v4"}, 'Did you mean "mpe/simple_spread-v4"'),
        ({"id": "CartPole-v1"}, "PettingZoo has no environment"),
        ({"id": "tests.tasks:Counter"}, 'Set env.name to "gymnasium"'),
        ({"id": "tests.teams:Guess", "kwargs": {"colour": 1}}, "colour.*Check its code, and env.kwargs"),
        ({"id": "tests.teams:Guess", "kwargs": {"names": []}}, "possible_agents"),
        ({"id": "tests.teams:Relay", "state": "environment"}, "has no state"),
        ({"id": "tests.teams:Guess", "algorithm": "ppo"}, '"ippo" or "mappo"'),
        ({"id": "tests.teams:Guess", "algorithm": "mappo", "state": "none"}, "needs a global state"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_work(tmp_path, env, message):
    with pytest.raises(ConfigError, match=message):
        run(tmp_path / "run", **env)
    assert not (tmp_path / "run").exists()


def test_a_function_takes_the_place_of_the_id_but_must_make_new_copies(tmp_path):
    env = {"name": "pettingzoo", "id": "tests.teams:Relay", "count": 2}
    config = {"run": {"steps": 6}, "env": env, "algorithm": {"name": "ippo"}}
    assert train(config, tmp_path / "a", env=Guess).episodes == 6
    sole = Guess()
    with pytest.raises(ConfigError, match="came twice"):
        train(config, tmp_path / "b", env=lambda: sole)


@pytest.mark.slow
@pytest.mark.parametrize("example", ["ippo_spread", "mappo_spread", "mappo_speaker_listener"])
def test_the_examples_train_and_evaluate_from_the_command_line(tmp_path, example):
    result = relayrl_json(
        "train", ROOT / "examples" / f"{example}.toml", "--set", "run.steps=200", "--out", tmp_path
    )
    assert (result["steps"], result["episodes"]) == (200, 8)
    assert relayrl_json("eval", result["model"], "--episodes", 2)["mean_return"] < 0


def test_an_environment_needs_neither_a_state_nor_metadata():
    class Bare(pettingzoo.ParallelEnv):
        possible_agents = ("only",)
        observation_space = action_space = staticmethod(lambda _: gymnasium.spaces.Discrete(2))

        def reset(self, seed=None):
            self.agents = ["only"]
            return {"only": 0}, {}

    env = chosen("env", name="pettingzoo", id="bare").build(Context(make_env=Bare))
    assert env.reset([0])["only"].states.tolist() == [[1, 0, 1]]
