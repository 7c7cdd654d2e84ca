import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces as gym

from relayrl_core import ConfigError, RelayError, Schedule, State, evaluate, load_model, train
from relayrl_nets import NetworkConfig

ACTION = gym.Dict(a=gym.Discrete(3), b=gym.Box(-2, 2, (2,)))
SETTINGS = {
    "n_steps": 60,
    "batch_size": 16,
    "n_epochs": 2,
    "normalize_observations": True,
    "normalize_rewards": True,
}


def stored(state):
    arrays = safetensors.numpy.load(safetensors.numpy.save(dict(state.arrays)))
    return State(arrays, json.loads(json.dumps(state.values)))


@pytest.fixture
def learn(make_batch):
    def update(learner, seed=0, **fields):
        return learner.learn(
            {"default": make_batch(ACTION, [25, 36], seed=seed, masked=True, **fields)}, 61, 0.5
        )

    return update


def weights(learner):
    return np.array(learner.policy.adam.parameters.values.tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saved_by", "restored_by"), [(False, False), (True, True), (False, True), (True, False)]
)
def test_a_restored_learner_makes_the_same_updates(make_learner, learn, saved_by, restored_by):
    first = make_learner(ACTION, network=NetworkConfig(autograd=saved_by), **SETTINGS)
    second = make_learner(ACTION, seed=1, network=NetworkConfig(autograd=restored_by), **SETTINGS)
    learn(first)
    second.restore(stored(first.state()))
    assert second.models()["default"].snapshot().data == first.models()["default"].snapshot().data
    for seed in (1, 2):
        learn(first, seed), learn(second, seed)
    np.testing.assert_allclose(
        weights(second), weights(first), rtol=0, atol=0 if saved_by == restored_by else 1e-5
    )


def test_the_seed_decides_the_weights(make_learner, learn):
    learners = [make_learner(ACTION, seed=seed, **SETTINGS) for seed in (4, 4, 5)]
    for learner in learners:
        learn(learner)
    first, same, other = (weights(learner).tolist() for learner in learners)
    assert first == same != other


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"learning_rate": Schedule(3e-4, 0)},
        {"batch_size": 32},
        {"n_epochs": 3},
        {"gamma": 0.5},
        {"gae_lambda": 0.5},
        {"clip_range": Schedule(0.2, 0)},
        {"ent_coef": Schedule(0, 0.1)},
        {"vf_coef": 0.1},
        {"max_grad_norm": 100.0},
        {"target_kl": 1e-3},
        {"desired_kl": 1e-3},
        {"normalize_advantage": False},
        {"log_std_init": -1.0},
        {"normalize_observations": False},
        {"normalize_rewards": False},
        {"value_learning_rate": Schedule(1e-2, 1e-2)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_no_setting_is_ignored(make_learner, learn, change):
    plain, changed = make_learner(ACTION, **SETTINGS), make_learner(ACTION, **SETTINGS | change)
    for seed in (0, 1):  # The normaliser first moves when the first update ends.
        learn(plain, seed), learn(changed, seed)
    assert np.abs(weights(plain) - weights(changed)).max() > 1e-5


def test_target_kl_ends_an_update_before_the_step(make_learner, learn):
    assert learn(make_learner(ACTION, target_kl=1e-6, **SETTINGS))["gradient_steps"] == 0
    assert learn(make_learner(ACTION, target_kl=10.0, **SETTINGS))["gradient_steps"] == 8


@pytest.mark.parametrize("autograd", [False, True])
@pytest.mark.parametrize(("field", "value"), [("rewards", 1e38), ("rewards", np.nan), ("log_probs", np.nan)])
def test_a_loss_that_is_not_finite_leaves_the_weights(make_learner, learn, autograd, field, value):
    learner = make_learner(ACTION, network=NetworkConfig(autograd=autograd))
    before = weights(learner)
    with pytest.raises(RelayError, match="loss is NaN or infinite"):
        learn(learner, **{field: np.full(61, value, np.float32)})
    np.testing.assert_array_equal(weights(learner), before)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"network": NetworkConfig(hidden=(64,))}, "network.hidden"),
        ({"network": NetworkConfig(activation="relu")}, "network.activation"),
        ({"normalize_observations": True}, "normalize_observations"),
        ({"normalize_rewards": True}, "normalize_rewards"),
        ({"action": gym.Discrete(5)}, "env has"),
    ],
)
def test_a_checkpoint_that_does_not_fit_names_the_setting(make_learner, change, named):
    with pytest.raises(ConfigError, match=named):
        make_learner(**{"action": ACTION} | change).restore(stored(make_learner(ACTION).state()))


@pytest.mark.slow
@pytest.mark.parametrize("with_state", [False, True])
def test_start_from_takes_the_policy_and_from_a_run_the_critic(make_learner, learn, with_state, tmp_path):
    source, target = (make_learner(ACTION, seed=seed, **SETTINGS) for seed in (0, 1))
    learn(source)
    model = load_model(source.models()["default"].save(tmp_path))
    target.start_from({"default": model}, stored(source.state()) if with_state else None)
    theirs, ours = source.state().arrays, target.state().arrays
    assert np.array_equal(ours["policy.1.weight"], theirs["policy.1.weight"])
    assert np.array_equal(ours["value.1.weight"], theirs["value.1.weight"]) == with_state
    np.testing.assert_allclose(ours["features.mean"], theirs["features.mean"], atol=1e-6)
    assert ours["adam.steps"] == 0


class Target(gymnasium.Env):
    """One step: name the side shown, and set the dial to 4 or 8 to match."""

    observation_space = gym.Dict(side=gym.Discrete(2), noise=gym.Box(100, 5000, (1,)))
    action_space = gym.Dict(side=gym.Discrete(2), dial=gym.Box(2, 10, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {
            "side": int(self.np_random.integers(2)),
            "noise": np.float32(self.np_random.uniform(100, 5000, 1)),
        }
        return self.seen, {}

    def step(self, action):
        side = self.seen["side"]
        return (
            self.seen,
            float(action["side"] == side) - abs(action["dial"][0] - 4 - 4 * side),
            True,
            False,
            {},
        )


@pytest.mark.slow
@pytest.mark.parametrize("autograd", [False, True])
def test_it_learns_a_hybrid_action(autograd, tmp_path):
    algorithm = {
        "name": "ppo",
        "n_steps": 64,
        "batch_size": 128,
        "n_epochs": 5,
        "log_std_init": -1.5,
        "normalize_observations": True,
    }
    algorithm |= {
        "learning_rate": {"start": 5e-3, "end": 0},
        "network": {"hidden": [16], "autograd": autograd},
    }
    result = train(
        {"run": {"steps": 6000}, "env": {"count": 4}, "algorithm": algorithm}, tmp_path / "run", env=Target
    )
    assert evaluate(result.model, episodes=50, env=Target).mean_return > 0.8


@pytest.mark.slow
def test_heavy_imports_wait_and_the_onnx_engine_never_imports_torch(tmp_path):
    program = """
import sys, relayrl_algo_ppo, relayrl_core
assert not {"torch", "onnx", "onnxruntime"} & sys.modules.keys()
algorithm = {"name": "ppo", "n_steps": 64}
config = {"run": {"steps": 128}, "env": {"id": "CartPole-v1"}, "algorithm": algorithm}
assert relayrl_core.train(config, sys.argv[1]).updates and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "run"], check=True)


def test_a_gradient_that_is_clipped_to_below_adam_eps_moves_the_weights_less(make_learner, make_batch):
    def first_move(**settings):
        rate = Schedule.constant(0.01)
        learner = make_learner(
            ACTION, n_steps=64, n_epochs=1, learning_rate=rate, max_grad_norm=1e-7, **settings
        )
        before = stored(learner.state()).arrays["value.0.weight"]
        learner.learn({"default": make_batch(ACTION, [64])}, 64, 0.0)
        return np.abs(learner.state().arrays["value.0.weight"] - before).max()

    # Adam's first step is rate * g / (|g| + eps), and here |g| <= 1e-7.
    assert first_move(adam_eps=1e-12) == pytest.approx(0.01, rel=0.01)
    assert first_move() < 0.01 * 1e-7 / 1e-5


@pytest.mark.parametrize(
    ("std_type", "std", "move"), [("log", 0.25, 0.01), ("scalar", 0.25, 0.04), ("scalar", 0.01, 0.2)]
)
def test_a_scalar_std_moves_by_the_step_size_itself(make_learner, make_batch, std_type, std, move):
    action, first = gym.Box(-1, 1, (2,)), np.log(std)
    settings = {"n_steps": 64, "n_epochs": 1, "learning_rate": Schedule.constant(0.01), "adam_eps": 1e-12}
    learner = make_learner(action, std_type=std_type, log_std_init=float(first), **settings)
    learner.learn({"default": make_batch(action, [64])}, 64, 0.0)
    np.testing.assert_allclose(np.abs(learner.state().arrays["policy.log_std"] - first), move, rtol=1e-3)
