"""With no setting given, an algorithm's work follows from the run, and not from the environment's units."""

import tomllib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, load_model, train


class Drift(gymnasium.Env):
    """Keep a number near 0. It is read as `scale * (number + shift)`, and the reward is in units of `worth`."""

    observation_space = gym.Box(-np.inf, np.inf, (1,))

    def __init__(self, discrete=True, scale=1.0, shift=0.0, worth=1.0):
        self.action_space = gym.Discrete(2) if discrete else gym.Box(-1, 1, (1,))
        self.discrete, self.scale, self.shift, self.worth = discrete, scale, shift, worth

    def reading(self, number):
        return np.array([self.scale * (number + self.shift)], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.left = self.np_random.uniform(-1, 1), 10
        return self.reading(self.number), {}

    def step(self, action):
        self.number += 0.2 * (2 * int(action) - 1 if self.discrete else action.item())
        self.left -= 1
        return self.reading(self.number), -self.worth * abs(self.number), False, not self.left, {}


class Prices(gymnasium.Env):
    """One step, which pays 1,000, or 1,100 for the option that is shown."""

    observation_space = action_space = gym.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(3))
        return self.shown, {}

    def step(self, action):
        return self.shown, 1000.0 + 100 * (action == self.shown), True, False, {}


def config(name, steps, count=4, **algorithm):
    return {"run": {"steps": steps}, "env": {"count": count}, "algorithm": {"name": name, **algorithm}}


def saved_settings(folder):
    return tomllib.loads((folder / "config.toml").read_text())["algorithm"]


@pytest.mark.parametrize(("scale", "shift", "worth"), [(1e-8, 300, 1e8), (1e8, -300, 1e-8)])
@pytest.mark.parametrize(("name", "steps"), [("ppo", 2000), ("dqn", 1500), ("sac", 700), ("td3", 700)])
def test_it_learns_in_any_units(name, steps, scale, shift, worth, tmp_path):
    env = Drift(discrete := name in ("ppo", "dqn"), scale, shift, worth)
    model = load_model(
        train(config(name, steps), tmp_path, env=lambda: Drift(discrete, scale, shift, worth)).model
    )
    actions = np.array([model.act(env.reading(number)) for number in (-0.8, -0.4, 0.4, 0.8)]).ravel()
    pushes = 2 * actions - 1 if discrete else actions
    assert (pushes * [1, 1, -1, -1] > 0.5).all()


def test_rewards_that_are_all_far_from_zero_are_still_told_apart(tmp_path):
    model = load_model(train(config("ppo", 2000), tmp_path, env=Prices).model)
    assert [model.act(shown) for shown in range(3)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("count", "n_steps", "batch_size"), [(1, 2048, 512), (16, 128, 512), (4096, 16, 1024)]
)
def test_a_rollout_follows_the_number_of_copies(count, n_steps, batch_size, tmp_path):
    train(config("ppo", 10**6, count, n_epochs=1), tmp_path, env=Drift, on_progress=lambda _: False)
    settings = saved_settings(tmp_path)
    assert (settings["n_steps"], settings["batch_size"]) == (n_steps, batch_size)
    assert settings["learning_rate"] == {"start": 2e-3, "end": 0}


@pytest.mark.parametrize("count", [1, 2, 20])
@pytest.mark.parametrize(("name", "expected"), [("dqn", 50), ("sac", 200)])
def test_a_step_earns_as_many_gradient_steps_with_any_number_of_copies(name, expected, count, tmp_path):
    report = train(config(name, 300, count, network={"hidden": [8]}), tmp_path, env=Drift)
    assert report.metrics["gradient_steps"] == expected


def test_a_live_learner_has_a_constant_rate_and_keeps_its_settings_when_it_starts_again(tmp_path):
    for algorithm in ({"gamma": 0.5, "normalize_rewards": False}, {}):
        tables = {
            "run": {"out": tmp_path},
            "agent": {"learn": True},
            "algorithm": {"name": "ppo", **algorithm},
        }
        with Agent(tables, observation_space=Drift.observation_space, action_space=gym.Discrete(2)) as agent:
            agent.new_actor().request_action(np.zeros(1, np.float32))
        settings = saved_settings(tmp_path)
        assert (settings["gamma"], settings["normalize_rewards"]) == (0.5, False)
        assert (settings["learning_rate"], settings["n_steps"]) == (6.7e-4, 1024)
