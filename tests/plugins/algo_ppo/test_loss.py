import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

from relayrl_core import Head, InputError, load_model
from relayrl_nets import Minibatch, NetworkConfig
from tests.plugins.nets.moments import first_moments

BOX = gym.Box(-2, 2, (2,))
HYBRID = gym.Dict(a=gym.MultiDiscrete([3, 2]), b=BOX, c=gym.Discrete(4))
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def differentiate(learner, batch, rows, ent_coef, **columns):
    """The figures, and the gradient, which is Adam's first moment after its first step."""
    policy, numbers = learner.policy, {"centre": 0.0, "spread": 1.0, "value_rate": None}
    minibatch = Minibatch(policy.prepare(batch) | columns, rows, numbers)
    figures = policy.step.run([minibatch], rate=0.0, clip_range=0.2, ent_coef=ent_coef)
    return figures, first_moments(policy.adam)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("rows", [slice(3, 60), slice(10, 900)], ids=["one chunk", "several"])
@pytest.mark.parametrize(
    ("action", "masked", "ent_coef", "network"),
    [
        (gym.Discrete(3), False, None, {}),
        (gym.Discrete(5), True, 0.3, {}),
        (BOX, False, 0.3, {"activation": "relu"}),
        (gym.Tuple([gym.Discrete(1), gym.Box(-1, 1, ())]), False, 0.3, {"hidden": (1,)}),
        (HYBRID, False, None, {}),
        (HYBRID, True, 0.3, {"layer_norm": True}),
    ],
)
def test_the_recorded_gradient_is_autograds(
    make_learner, make_batch, action, masked, ent_coef, network, rows, device
):
    recorded = make_learner(action, max_grad_norm=1e9, network=NetworkConfig(**network))
    real = make_learner(
        action, max_grad_norm=1e9, device=device, network=NetworkConfig(autograd=True, **network)
    )
    values = recorded.policy.adam.parameters.values
    values += np.random.default_rng(0).normal(0, 0.05, len(values))
    real.restore(recorded.state())
    batch = make_batch(action, [400, 500], masked=masked)
    (figures, gradient), (expected_figures, expected) = (
        differentiate(learner, batch, rows, ent_coef) for learner in (recorded, real)
    )
    assert (recorded.policy.step.engine, real.policy.step.engine) == ("compiled", "torch")
    assert 0.1 < figures["clip_fraction"] < 0.95, "some ratios must be clipped, and some not"
    assert figures == pytest.approx(expected_figures, rel=1e-3, abs=1e-4)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("autograd", [False, True])
def test_the_loss_is_the_papers(make_learner, make_batch, autograd):
    action = gym.Discrete(2)
    learner = make_learner(action, max_grad_norm=1e9, network=NetworkConfig(hidden=(), autograd=autograd))
    learner.policy.adam.parameters.values[:] = 0  # Each option has the probability 1/2, and each value is 0.
    ratios = np.array([1.5, 1.5, 0.5, 1.1])
    batch = make_batch(
        action, [4], samples=np.zeros((4, 1), np.float32), log_probs=np.float32(np.log(0.5 / ratios))
    )
    columns = {"advantages": np.float32([1, -1, -1, 2]), "returns": np.float32([1, 2, 3, 4])}
    figures, gradient = differentiate(learner, batch, None, None, **columns)
    assert figures == pytest.approx(
        {
            "policy_loss": -(1.2 - 1.5 - 0.8 + 2.2) / 4,
            "value_loss": 7.5,
            "entropy": math.log(2),
            "approx_kl": np.mean(ratios - 1 - np.log(ratios)),
            "clip_fraction": 0.75,
        },
        rel=1e-5,
    )
    by_name = learner.policy.adam.parameters.named(gradient)
    # Only the second and the last step are not clipped: -(-1.5 + 2.2) / 4 * (1 - 1/2), and 0.5 * 2 * -2.5.
    np.testing.assert_allclose(by_name["policy.0.bias"], [-0.0875, 0.0875], rtol=1e-5)
    np.testing.assert_allclose(by_name["value.0.bias"], [-2.5], rtol=1e-5)


def acted(learner, make_batch, folder, shift=0):
    """A batch whose actions the learner's present model drew."""
    batch = make_batch(HYBRID, [50], masked=True)
    observations, head = {"": batch.observations[""] + shift}, Head(batch.spaces.actions)
    model = load_model(learner.models()["default"].save(folder))
    log_std = np.tile(learner.state().arrays["policy.log_std"], (50, 1))
    means = model.forward(observations[""])
    means[:, head.logits :] /= 2  # From the environment's units.
    distribution = np.concatenate([means, log_std], axis=1)
    samples = head.sample(distribution, batch.masks, np.random.default_rng(0))
    log_probs = head.log_prob(distribution, samples, batch.masks)
    return make_batch(
        HYBRID, [50], masked=True, observations=observations, samples=samples, log_probs=log_probs
    )


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 3])
def test_an_update_begins_with_ratios_of_one_even_when_the_observations_shift(
    make_learner, make_batch, tmp_path, shift
):
    settings = {"n_steps": 50, "n_epochs": 1, "normalize_observations": True, "target_kl": 1e-5}
    learner = make_learner(HYBRID, log_std_init=-0.5, **settings)
    learner.policy.adam.parameters["policy.2.weight"][:] *= 20
    learner.learn({"default": acted(learner, make_batch, tmp_path / "first")}, 50, 0)
    figures = learner.learn({"default": acted(learner, make_batch, tmp_path / "second", shift)}, 50, 0)
    assert abs(figures["approx_kl"]) < 1e-6 and figures["gradient_steps"] == 1
    assert learner.state().arrays["features.mean"] == pytest.approx(shift / 2, abs=0.3)


@pytest.mark.parametrize("autograd", [False, True])
def test_one_allowed_choice_among_huge_logits_stays_finite(make_learner, make_batch, autograd):
    action = gym.Discrete(1000)
    learner = make_learner(action, network=NetworkConfig(autograd=autograd))
    state = learner.state()
    state.arrays["policy.2.bias"][:] = np.where(np.arange(1000) % 2, 1e4, -1e4)
    learner.restore(state)
    fields = {"samples": np.float32([[0], [1], [2], [3]]), "log_probs": np.zeros(4, np.float32)}
    batch = make_batch(action, [4], masks=np.eye(4, 1000, dtype=bool), **fields)
    figures, gradient = differentiate(learner, batch, slice(0, 4), 0.1)
    assert figures["approx_kl"] == figures["entropy"] == 0
    assert np.isfinite(gradient).all()
    with pytest.raises(InputError, match="allows nothing"):
        learner.learn({"default": make_batch(action, [4], masks=np.zeros((4, 1000), bool))}, 4, 0)
