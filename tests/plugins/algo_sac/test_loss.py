import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from torch import distributions

from relayrl_algo_sac.general_loss import squashed_gaussian
from relayrl_algo_sac.loss import Pair
from tests.plugins.algo_sac.stock import BOX, CHOICE, HYBRID, make_batch, make_learner

pytestmark = pytest.mark.usefixtures("small_chunks")

TEMPERATURES = Pair(choice=0.3, parameters=0.7)
PATHS = pytest.mark.parametrize("autograd", [False, True])


def differentiate(learner, batch, rows):
    learner.replay.add(batch)
    rng, update = np.random.default_rng(1), learner.update
    learner.replay.reprioritize(np.arange(5), np.arange(1.0, 6))
    steps = learner.replay.sample(rows, rng, 0.7)
    noise = rng.standard_normal((2, rows, learner.update.networks.critics[0].inputs - 3), np.float32)
    update.loss.load(steps)
    errors = update.loss.differentiate_critics(noise[0], TEMPERATURES)
    loss, entropies = update.loss.differentiate_actor(noise[1], TEMPERATURES)
    weights = (update.networks.critic_weights, update.networks.actor_weights)
    gradients = [each.compute.to_numpy(each.gradients) for each in weights]
    return [errors, np.array([loss, entropies.choice, entropies.parameters]), *gradients]


def set_outputs(weights, name, outputs):
    """Makes a network give `outputs` for any input."""
    zeros = np.zeros_like(weights.arrays()[f"{name}.2.weight"])
    weights.load({f"{name}.2.weight": zeros, f"{name}.2.bias": np.array(outputs)}, f"{name}.2")


def test_the_log_density_is_that_of_torch_distributions():
    mean, log_std, noise = torch.randn(3, 50, 4, generator=torch.manual_seed(0), dtype=torch.float64) / 2
    drawn, log_density = squashed_gaussian(mean, log_std, noise)
    normal = distributions.Normal(mean, log_std.exp())
    expected = distributions.TransformedDistribution(normal, distributions.TanhTransform()).log_prob(drawn)
    torch.testing.assert_close(log_density, expected.sum(dim=1))


@pytest.mark.parametrize("rows", [1, 40, 500])
@pytest.mark.parametrize("network", [{}, {"layer_norm": True}, {"activation": "tanh"}, {"hidden": ()}])
@pytest.mark.parametrize(
    ("action", "masked"), [(BOX, False), (CHOICE, False), (CHOICE, True), (HYBRID, False), (HYBRID, True)]
)
def test_tuned_gradients_are_autograds(action, masked, network, rows):
    batch = make_batch(action, [20, 1, 30], masked=masked, terminated=np.array([True, True, False]))
    results = []
    for autograd in (False, True):
        learner = make_learner(action, network=network | {"autograd": autograd}, prioritized=True)
        learner.update.networks.target_weights.values *= 0.8
        # Critics that are level on the whole are each the smaller in some rows.
        learner.update.networks.critic_weights.values *= 2
        results.append(differentiate(learner, batch, rows))
    for tuned, general in zip(*results, strict=True):
        assert tuned.dtype == general.dtype
        np.testing.assert_allclose(tuned, general, rtol=1e-3, atol=1e-5 * max(1, np.abs(general).max()))


@pytest.mark.parametrize("rows", [256, 500])
def test_tuned_gradients_are_autograds_in_wide_layers_with_dead_units(rows):
    results = []
    for autograd in (False, True):
        learner = make_learner(BOX, network={"hidden": (256, 256), "autograd": autograd})
        networks = learner.update.networks
        for weights in (networks.actor_weights, networks.critic_weights):
            weights.gradients += 1  # Those of an earlier step must not show.
            for name, array in weights.arrays().items():
                if name.endswith(".1.bias"):
                    array[::3] = -100
        results.append(differentiate(learner, make_batch(BOX, [50]), rows))
    for tuned, general in zip(*results, strict=True):
        np.testing.assert_allclose(tuned, general, rtol=1e-3, atol=1e-5)


def test_both_paths_clamp_the_spread_and_stay_finite_far_out():
    results = []
    for autograd in (False, True):
        learner = make_learner(BOX, network={"autograd": autograd})
        set_outputs(learner.update.networks.actor_weights, "actor", [60, 0, -30, 5])
        results.append(differentiate(learner, make_batch(BOX, [20]), 16))
        assert not learner.update.networks.actor_weights.gradient("actor.2.weight")[2:].any()
    for tuned, general in zip(*results, strict=True):
        assert np.isfinite(tuned).all()
        np.testing.assert_allclose(tuned, general, rtol=1e-3, atol=1e-4)


@PATHS
def test_the_target_is_the_exact_expectation_over_allowed_choices(autograd):
    learner = make_learner(CHOICE, gamma=0.5, network={"autograd": autograd})
    networks = learner.update.networks
    set_outputs(networks.actor_weights, "actor", [0, math.log(3), 9])
    for name, target, own in (("critic1", [4, 12, 99], [0, 1, 0]), ("critic2", [6, 8, 99], [0, 2, 0])):
        set_outputs(networks.target_weights, name, target)
        set_outputs(networks.critic_weights, name, own)
    fields = {"actions": {"": np.ones(5, np.int64)}, "rewards": np.ones(5, np.float32)}
    masks = np.tile([True, True, False], (5, 1))
    errors, figures, *_ = differentiate(
        learner, make_batch(CHOICE, [5], masks=masks, final_masks=masks[:1], **fields), 8
    )
    # The probabilities are 1/4 and 3/4, so the entropy is 0.5623 and V = 4/4 + 8*3/4 + 0.3*0.5623 = 7.1687.
    np.testing.assert_allclose(errors, np.repeat([[1 - 4.58435], [2 - 4.58435]], 8, axis=1), atol=1e-4)
    np.testing.assert_allclose(figures, [-(0.75 + 0.1687), 0.5623, 0], atol=1e-4)


@PATHS
def test_one_allowed_choice_of_a_thousand_with_huge_logits_stays_finite(autograd):
    action = gym.Discrete(1000)
    learner = make_learner(action, network={"autograd": autograd})
    set_outputs(learner.update.networks.actor_weights, "actor", np.where(np.arange(1000) == 7, -1e4, 1e4))
    masks = np.tile(np.arange(1000) == 7, (5, 1))
    batch = make_batch(
        action, [5], masks=masks, final_masks=np.zeros((1, 1000), bool), terminated=np.ones(1, bool)
    )
    results = differentiate(learner, batch, 16)
    assert all(np.isfinite(result).all() for result in results)
    assert results[1][1] == 0


@PATHS
def test_importance_weights_scale_the_critics_gradient(autograd):
    learner = make_learner(BOX, network={"autograd": autograd})
    learner.replay.add(make_batch(BOX, [20]))
    steps, gradients = learner.replay.sample(8, np.random.default_rng(0)), []
    for weight in (1, 0.25):
        steps.weights[:] = weight
        learner.update.loss.load(steps)
        learner.update.loss.differentiate_critics(np.zeros((8, 2), np.float32), TEMPERATURES)
        gradients.append(np.array(learner.update.networks.critic_weights.gradients.tolist()))
    assert gradients[0].any()
    np.testing.assert_allclose(gradients[1], gradients[0] / 4, atol=1e-7)
