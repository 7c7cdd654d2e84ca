"""A training run's compiled acting, and its stretches of quiet steps, store what a plain loop would."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import GymnasiumCopies, Head, RelayError, load_model, read_trajectories, train

SMALL = {"hidden": [8]}
OFF_POLICY = {"learning_starts": 50, "batch_size": 8, "gradient_steps": 1, "network": SMALL}


class Counter(gymnasium.Env):
    """It shows the step's number and the last action, in one array that it reuses. It overwrites what it is given."""

    observation_space = gym.Box(-1e4, 1e4, (2,))

    def __init__(self, discrete=False, fault=None):
        self.action_space = gym.Discrete(3) if discrete else gym.Box(-1, 3, (1,))
        self._seen, self._fault, self._total = np.zeros(2, np.float32), fault, 0

    def reset(self, *, seed=None, options=None):
        self._seen[:] = 0
        return self._seen, {}

    def step(self, action):
        self._seen[:] = self._seen[0] + 1, np.ravel(action)[0]
        if isinstance(action, np.ndarray):
            action[:] = 99
        reward, self._total = float(self._seen.sum()), self._total + 1
        if self._total == 11 and self._fault == "raise":
            raise RuntimeError("broken")
        if self._total == 11 and self._fault == "observation":
            self._seen[1] = math.inf
        return (
            self._seen,
            1e39 if self._total == 11 and self._fault == "reward" else reward,
            False,
            self._seen[0] == 37,
            {},
        )


def config(algorithm, steps, folder=None, count=1, **run):
    sinks = [{"name": "arrow", "directory": str(folder / "steps")}] if folder else []
    return {"run": {"steps": steps, **run}, "env": {"count": count}, "algorithm": algorithm, "sinks": sinks}


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "ppo", "n_steps": 50},
        {"name": "sac", **OFF_POLICY},
        {"name": "dqn", "train_freq": 1, **OFF_POLICY},
    ],
    ids=lambda table: table["name"],
)
def test_every_step_is_stored_once_with_its_own_action_reward_and_version(algorithm, tmp_path):
    report = train(
        config(algorithm, 1800, tmp_path, 3),
        tmp_path / "run",
        env=lambda: Counter(algorithm["name"] == "dqn"),
    )
    stored = list(read_trajectories(tmp_path / "steps"))
    assert sum(map(len, stored)) == report.steps == 1800
    for each in stored:
        reached = np.vstack([each.observations[1:], each.final_observation])
        np.testing.assert_array_equal(reached, np.c_[1 : len(each) + 1, each.actions.ravel()])
        np.testing.assert_array_equal(each.rewards, reached.sum(axis=1))
        assert each.truncated == (len(each) == 37)
        if algorithm["name"] != "ppo" and each.episode > 1:
            assert (np.diff(each.versions) == 1).all() and len(set(each.model_ids)) == len(each)
    if algorithm["name"] != "ppo":
        assert report.metrics["gradient_steps"] == (1800 - 50) // 3


@pytest.mark.parametrize("fault", ["reward", "observation", "raise"])
def test_a_fault_within_a_stretch_is_named_and_the_steps_before_it_are_stored(fault, tmp_path):
    wanted = "broken" if fault == "raise" else f"infinity as the {fault} in copy 0, after 20 steps"
    with pytest.raises((RelayError, RuntimeError), match=wanted):
        train(config({"name": "ppo"}, 100, tmp_path, 2), tmp_path / "run", env=lambda: Counter(fault=fault))
    assert [each.final_observation[0] for each in read_trajectories(tmp_path / "steps")] == [10, 10]


@pytest.mark.slow
def test_sinks_and_checkpoints_change_no_weight_and_come_at_round_numbers(tmp_path):
    algorithm = {"name": "sac", "normalize_observations": True, **OFF_POLICY}
    plain = train(config(algorithm, 1503), tmp_path / "plain", env=Counter)
    busy = train(
        config(algorithm, 1503, tmp_path, checkpoint_steps=500, keep=5), tmp_path / "busy", env=Counter
    )
    assert load_model(plain.model).data == load_model(busy.model).data
    assert sorted(int(each.name) for each in (tmp_path / "busy" / "earlier").iterdir()) == [500, 1000, 1500]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "network", "discrete"),
    [
        ("ppo", {"layer_norm": True, "activation": "gelu"}, True),
        ("ppo", {"activation": "elu"}, False),
        ("ppo", {"memory": "lstm", "memory_size": 5}, False),
        ("ppo", {"memory": "gru", "memory_size": 5}, True),
        ("sac", {}, False),
    ],
)
def test_the_saved_file_gives_the_probabilities_that_the_run_acted_with(name, network, discrete, tmp_path):
    """The second run makes no update before its last step, so its actors all have the first run's saved model."""
    keys = {"n_steps": 64} if name == "ppo" else {"train_freq": 64, "learning_starts": 0}
    algorithm = {"name": name, "normalize_observations": True, "network": SMALL | network, **keys}
    first = train(config(algorithm, 128), tmp_path / "first", env=lambda: Counter(discrete))
    train(
        config(algorithm, 30, tmp_path, start_from=str(first.model)),
        tmp_path / "run",
        env=lambda: Counter(discrete),
    )
    (steps,), model = read_trajectories(tmp_path / "steps"), load_model(first.model)
    head, carry, checked = Head(model.metadata.meaning.spaces.actions, model.metadata.meaning.head), None, 0
    for seen, action, log_prob in zip(steps.observations, steps.actions, steps.log_probs, strict=True):
        step = model.policy.decide({"": seen[None]}, None, np.random.default_rng(0), carry)
        sample, carry = head.encode({"": action[None]}), step.memory
        if discrete or abs(sample) < 0.99:  # An action at its bound does not say what was drawn.
            sample, checked = np.arctanh(sample) if name == "sac" else sample, checked + 1
            assert head.log_prob(step.distribution, sample, None)[0] == pytest.approx(log_prob, abs=1e-3)
    assert checked > 10


@pytest.mark.slow
def test_compiled_choices_follow_epsilon(tmp_path):
    algorithm = {
        "name": "dqn",
        "learning_rate": 0,
        "exploration_initial_eps": 0.3,
        "exploration_final_eps": 0.3,
    }
    report = train(
        config(algorithm | {"learning_starts": 0, "network": SMALL}, 3000, tmp_path),
        tmp_path / "run",
        env=lambda: Counter(True),
    )
    model = load_model(report.model)
    best = [
        model.forward(each.observations).argmax(1) == each.actions
        for each in read_trajectories(tmp_path / "steps")
    ]
    assert np.concatenate(best).mean() == pytest.approx(0.7 + 0.3 / 3, abs=0.025)


def test_a_subclass_of_the_copies_keeps_its_own_step(tmp_path, monkeypatch):
    class Doubled(GymnasiumCopies):
        def step(self, actions):
            (outcome,) = (outcomes := super().step(actions)).values()
            outcome.rewards = 2 * outcome.rewards
            return outcomes

    monkeypatch.setattr("relayrl_core.builtin.gymnasium.opening.GymnasiumCopies", Doubled)
    train(config({"name": "ppo"}, 30, tmp_path), tmp_path / "run", env=lambda: Counter(True))
    (steps,) = read_trajectories(tmp_path / "steps")
    np.testing.assert_array_equal(steps.rewards, 2 * (np.arange(1, 31) + steps.actions))
