"""What one provider or entry point takes, all take."""

import decimal

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from relayrl_core import Agent, ConfigError, RelayError, evaluate, load_model, main, train
from tests.processes import write_config
from tests.tasks import Counter, small_run


class Odd(Counter):
    """Gives one of a step's values in another form."""

    def __init__(self, place, change):
        super().__init__()
        self.place, self.change = place, change

    def step(self, action):
        result = list(super().step(action))
        result[self.place] = self.change(result[self.place])
        return result


class Team:
    """The same for one agent, with no more than PettingZoo's `parallel_api_test` asks for."""

    def __init__(self, env):
        self.inner = env

    def observation_space(self, agent):
        return self.known[0]

    def action_space(self, agent):
        return self.known[1]

    def reset(self, seed=None, options=None):
        self.agents, self.known = ["a"], (self.inner.observation_space, self.inner.action_space)
        return tuple({"a": part, "common": {}} for part in self.inner.reset(seed=seed))

    def step(self, actions):
        result = self.inner.step(actions["a"])
        self.agents = [] if self.inner.buffer[0] >= 3 else ["a"]
        return tuple({"a": part} for part in result)


def own_loop(model, env):
    with Agent(model=model) as agent:
        actor, seen, reward = agent.new_actor(), env.reset()[0], 0.0
        for _ in range(3):
            seen, reward, _, truncated, _ = env.step(actor.request_action(seen, reward=reward).value)
        actor.flag_last_action(reward, truncated, seen)
        return agent.get_stats()["mean_return"]


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    model = train(small_run(64), tmp_path_factory.mktemp("run"), env=Counter).model
    return [
        lambda env: evaluate(model, 1, env=lambda: env).mean_return,
        lambda env: evaluate(model, 1, env=lambda: Team(env)).mean_return,
        lambda env: own_loop(model, env),
    ]


@pytest.mark.parametrize(
    ("place", "change"),
    [
        (0, lambda seen: seen.tolist()),
        (0, lambda seen: seen.item()),
        (0, lambda seen: seen[None].astype(np.float64)),
        (0, lambda seen: torch.tensor(seen, requires_grad=True)),
        (0, lambda seen: {"observation": seen, "action_mask": [1, 1]}),
        (1, lambda reward: np.array([reward])),
        (1, lambda reward: [[int(reward)]]),
        (1, decimal.Decimal),
        (1, lambda reward: torch.tensor([reward], requires_grad=True)),
        (3, lambda flag: np.array([flag])),
        (3, float),
        (3, lambda _: None),
    ],
)
def test_a_value_in_any_usual_form_is_taken_everywhere(ways, place, change):
    assert [play(Odd(place, change)) for play in ways] == [6, 6, 6]


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (0, [1.0, 2.0], r"observation has shape \(2,\), but the shape must be \(1,\)"),
        (0, ["1"], "observation is not an array of numbers"),
        (1, [1.0, 2.0], r"The reward is \[1.0, 2.0\], but it must be one number"),
        (1, "1", "must be one number"),
        (1, None, "must be one number"),
        (3, "no", "truncated is 'no', but it must be true or false"),
    ],
)
def test_a_wrong_value_is_refused_everywhere_in_the_same_words(ways, place, value, words):
    for play in ways:
        with pytest.raises(RelayError, match=words):
            play(Odd(place, lambda _: value))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("count", "workers"), [(2, 0), (3, 2)])
def test_a_run_is_evaluated_on_the_vector_form_that_it_trained_on(tmp_path, mode, count, workers):
    env = {"id": "tests.simulators:TwoForms-v0", "kwargs": {"mode": mode}, "metrics": ["distance"]}
    report = train(small_run(120, env=env | {"count": count, "workers": workers}), tmp_path)
    assert (report.mean_return, report.metrics["mean_length"], report.metrics["info.distance"]) == (9, 3, 30)
    assert evaluate(tmp_path, 3).mean_return == 9
    cut = evaluate(tmp_path, 3, overrides=["eval.max_episode_steps=2"])
    assert (cut.mean_return, cut.std_return, cut.info) == (5, 0, {"distance": 20})
    assert evaluate(tmp_path, 3, overrides=["env.vector=false"]).mean_return == 6


@pytest.mark.parametrize("env", [{"count": 1}, {"count": 2}, {"count": 2, "name": "envpool"}], ids=str)
def test_a_limit_of_minus_one_is_none(tmp_path, env):
    assert train(small_run(256, env=env | {"kwargs": {"max_episode_steps": -1}}), tmp_path).mean_return > 8


def test_a_list_becomes_the_tuple_that_a_wrapper_wants(tmp_path):
    wrappers = [
        {"name": "gymnasium.wrappers:AddRenderObservation"},
        {"name": "gymnasium.wrappers:ResizeObservation", "kwargs": {"shape": [8, 12]}},
        {"name": "gymnasium.wrappers:FlattenObservation"},
    ]
    env = {"count": 1, "kwargs": {"render_mode": "rgb_array"}, "wrappers": wrappers}
    model = train(write_config(tmp_path / "c.toml", small_run(8, env=env)), tmp_path / "run").model
    assert load_model(model).metadata.input_shape == (1, 8 * 12 * 3)


@pytest.mark.slow
def test_a_tuple_from_python_stays_one_in_workers_reruns_and_evaluation(tmp_path):
    env = {"id": "tests.simulators:Goal", "kwargs": {"goal": (1, 2), "start": [3, 4]}, "workers": 1}
    assert train(small_run(16, env=env), tmp_path / "a").mean_return == 3
    assert train(tmp_path / "a" / "config.toml", tmp_path / "b").mean_return == 3
    assert evaluate(tmp_path / "b", 1).mean_return == 3


@pytest.mark.parametrize("low", [-np.finfo(np.float32).max, 0])
def test_sac_takes_the_largest_float_for_no_bound(tmp_path, low):
    class Reach(Counter):
        action_space = spaces.Box(low, np.finfo(np.float32).max, (1,))

    with pytest.raises(ConfigError, match="needs finite bounds"):
        train({"run": {"steps": 9}, "algorithm": {"name": "sac"}}, tmp_path, env=Reach)


def test_an_actor_takes_a_terminal_observation_outside_its_space_as_training_does(tmp_path):
    model = train(small_run(64, env={"id": "FrozenLake-v1"}), tmp_path).model
    with Agent(model=model) as agent:
        (actor := agent.new_actor()).request_action(0)
        with pytest.raises(RelayError, match="outside its space"):
            actor.flag_last_action(1.0, True, 16)
        actor.flag_last_action(1.0, False, 16)


def test_a_function_may_make_a_vector_environment_of_the_right_size(tmp_path):
    def make():
        return gymnasium.vector.SyncVectorEnv([Counter] * 4)

    assert train(small_run(64), tmp_path, env=make).mean_return == 6
    assert evaluate(tmp_path, env=make).mean_return == 6
    with pytest.raises(ConfigError, match="of 4 copies, but 2"):
        train(small_run(64, env={"count": 2}), tmp_path / "fewer", env=make)


def test_inspect_names_the_distribution_that_a_policy_has(tmp_path, capsys):
    assert main(["inspect", str(train(small_run(8), tmp_path).model)]) == 0
    assert "head: categorical\n" in capsys.readouterr().out
