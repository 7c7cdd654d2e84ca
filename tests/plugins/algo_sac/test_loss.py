import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from torch import distributions

from relayrl_nets import squashed_gaussian
from tests.plugins.algo_sac.stock import BOX, CHOICE, HYBRID, make_batch, make_learner

PATHS = pytest.mark.parametrize("autograd", [False, True])


def differentiate(learner, batch, rows, clipped=True, **changed):
    """The figures, and the gradients, which are Adam's first moments after its first step."""
    learner.replay.add(batch)
    rng, networks = np.random.default_rng(1), learner.networks
    learner.replay.reprioritize(np.arange(5), np.arange(1.0, 6))
    networks.temperatures.parameters.load({"log_temperatures": np.log([0.3, 0.7])})
    columns = learner.parts.columns(learner.replay.sample(rows, rng, 0.7))
    count = learner.parts.head.parameters
    columns |= {
        name: rng.standard_normal((rows, count)) if count else None for name in ("noise", "next_noise")
    }
    numbers = {"target_entropy": -float(count), "ent_coef": None, "follow": False, "clipped": clipped}
    figures = learner.step.run([columns | changed], rate=0.0, **numbers)
    state = learner.state().arrays
    return figures | {
        name.partition(".first.")[2]: array for name, array in state.items() if ".first." in name
    }


def assert_alike(recorded, real, atol):
    assert recorded.keys() == real.keys()
    for name, expected in real.items():
        margin = atol * max(1, np.abs(expected).max())
        assert np.isfinite(recorded[name]).all()
        np.testing.assert_allclose(recorded[name], expected, rtol=1e-3, atol=margin, err_msg=name)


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


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 40, 500])
@pytest.mark.parametrize("network", [{}, {"layer_norm": True}, {"activation": "tanh"}, {"hidden": ()}])
@pytest.mark.parametrize(
    ("action", "masked"), [(BOX, False), (CHOICE, False), (CHOICE, True), (HYBRID, False), (HYBRID, True)]
)
def test_recorded_gradients_are_autograds(action, masked, network, rows):
    batch = make_batch(action, [20, 1, 30], masked=masked, terminated=np.array([True, True, False]))
    results = []
    for autograd in (False, True):
        learner = make_learner(action, network=network | {"autograd": autograd}, prioritized=True)
        learner.networks.targets.parameters.values *= 0.8
        # Critics that are level on the whole are each the smaller in some rows.
        learner.networks.critic_adam.parameters.values *= 2
        results.append(differentiate(learner, batch, rows))
        assert learner.step.engine == ("torch" if autograd else "compiled")
    assert_alike(*results, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [256, 500])
def test_recorded_gradients_are_autograds_in_wide_layers_with_dead_units(rows):
    results = []
    for autograd in (False, True):
        learner = make_learner(BOX, network={"hidden": (256, 256), "autograd": autograd})
        for adam in (learner.networks.actor_adam, learner.networks.critic_adam):
            for name, array in adam.parameters.arrays().items():
                if name.endswith(".1.bias"):
                    array[::3] = -100
        results.append(differentiate(learner, make_batch(BOX, [50]), rows))
    assert_alike(*results, 1e-5)


def test_both_engines_clamp_the_spread_and_stay_finite_far_out():
    results = []
    for autograd in (False, True):
        learner = make_learner(BOX, network={"autograd": autograd})
        set_outputs(learner.networks.actor.parameters, "actor", [60, 0, -30, 5])
        results.append(differentiate(learner, make_batch(BOX, [20]), 16))
        assert not results[-1]["actor.2.weight"][2:].any()
    assert_alike(*results, 1e-5)


@PATHS
def test_the_target_is_the_exact_expectation_over_allowed_choices(autograd):
    learner = make_learner(CHOICE, gamma=0.5, prioritized=True, network={"autograd": autograd})
    networks = learner.networks
    set_outputs(networks.actor.parameters, "actor", [0, math.log(3), 9])
    for name, target, own in (("critic1", [4, 12, 99], [0, 1, 0]), ("critic2", [6, 8, 99], [0, 2, 0])):
        set_outputs(networks.targets.parameters, name, target)
        set_outputs(networks.critic_adam.parameters, name, own)
    fields = {"actions": {"": np.ones(5, np.int64)}, "rewards": np.ones(5, np.float32)}
    masks = np.tile([True, True, False], (5, 1))
    batch = make_batch(CHOICE, [5], masks=masks, final_masks=masks[:1], **fields)
    found = differentiate(learner, batch, 8, weights=np.ones(8))
    # The probabilities are 1/4 and 3/4, so the entropy is 0.5623 and V = 4/4 + 8*3/4 + 0.3*0.5623 = 7.1687.
    np.testing.assert_allclose(found["critic1.2.bias"], [0, 1 - 4.58435, 0], atol=1e-4)
    np.testing.assert_allclose(found["critic2.2.bias"], [0, 2 - 4.58435, 0], atol=1e-4)
    np.testing.assert_allclose(found["errors"], np.full(8, 4.58435 - 1.5), atol=1e-4)
    assert [found["actor_loss"], found["choice_entropy"]] == pytest.approx(
        [-(0.75 + 0.1687), 0.5623], abs=1e-4
    )
    np.testing.assert_allclose(found["log_temperatures"], [0.5623 - 0.2 * math.log(2), 0], atol=1e-4)


@PATHS
@pytest.mark.parametrize(("clipped", "future", "present"), [(True, 4, 1), (False, 5, 1.5)])
def test_a_value_is_the_lower_of_the_twins_or_their_mean(clipped, future, present, autograd):
    action = gym.Discrete(1)  # One option has no entropy.
    learner = make_learner(action, gamma=0.5, network={"autograd": autograd})
    for name, target, own in (("critic1", [4], [2]), ("critic2", [6], [1])):
        set_outputs(learner.networks.targets.parameters, name, target)
        set_outputs(learner.networks.critic_adam.parameters, name, own)
    found = differentiate(learner, make_batch(action, [5], rewards=np.ones(5, np.float32)), 8, clipped)
    assert found["critic1.2.bias"] == pytest.approx([2 - (1 + 0.5 * future)])
    assert found["actor_loss"] == pytest.approx(-present)


@PATHS
def test_one_allowed_choice_of_a_thousand_with_huge_logits_stays_finite(autograd):
    action = gym.Discrete(1000)
    learner = make_learner(action, network={"autograd": autograd})
    set_outputs(learner.networks.actor.parameters, "actor", np.where(np.arange(1000) == 7, -1e4, 1e4))
    masks = np.tile(np.arange(1000) == 7, (5, 1))
    batch = make_batch(
        action, [5], masks=masks, final_masks=np.zeros((1, 1000), bool), terminated=np.ones(1, bool)
    )
    found = differentiate(learner, batch, 16)
    assert all(np.isfinite(each).all() for each in found.values())
    assert found["choice_entropy"] == 0


@PATHS
def test_importance_weights_scale_the_critics_gradient(autograd):
    whole, quarter = (
        differentiate(
            make_learner(BOX, network={"autograd": autograd}), make_batch(BOX, [20]), 8, weights=weights
        )
        for weights in (np.ones(8), np.full(8, 0.25))
    )
    assert whole["critic1.0.weight"].any()
    np.testing.assert_allclose(quarter["critic1.0.weight"], whole["critic1.0.weight"] / 4, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("action", "masked"), [(BOX, False), (CHOICE, True), (HYBRID, True)])
def test_quantile_critics_gradients_are_autograds(action, masked):
    batch = make_batch(action, [20, 1, 30], masked=masked, terminated=np.array([True, True, False]))
    learners = [make_learner(action, network={"autograd": each}, n_quantiles=5) for each in (False, True)]
    assert_alike(*(differentiate(learner, batch, 40) for learner in learners), 1e-5)
    assert learners[0].step.engine == "compiled"


def test_a_target_leaves_out_the_highest_quantiles():
    learner = make_learner(gym.Discrete(1), n_quantiles=2, top_quantiles_to_drop_per_net=1, gamma=0.5)
    for name, quantiles in [("critic1", [0, 9]), ("critic2", [8, 4])]:
        set_outputs(learner.networks.targets.parameters, name, quantiles)
        set_outputs(learner.networks.critic_adam.parameters, name, [0, 0])
    figures = differentiate(learner, make_batch(gym.Discrete(1), [5], rewards=np.ones(5, np.float32)), 4)
    # 0 and 4 are kept, so the targets are 1 and 3, with Huber losses 0.5 and 2.5. The levels' mean is 1/2.
    assert figures["critic_loss"] == pytest.approx(0.75)


def test_an_anchor_adds_the_distance_from_the_replays_actions():
    losses, batch = [], make_batch(HYBRID, [1])
    for anchor in (None, 0.5):
        learner = make_learner(HYBRID)
        set_outputs(learner.networks.actor.parameters, "actor", [0] * 9)
        learner.replay.add(batch)
        columns = learner.parts.columns(learner.replay.sample(1, np.random.default_rng(0)))
        columns |= dict.fromkeys(("noise", "next_noise"), np.zeros((1, 3)))
        losses.append(
            learner.step.run(
                [columns], rate=0.0, target_entropy=0.0, ent_coef=None, follow=False, anchor=anchor
            )["actor_loss"]
        )
    distance = math.log(3) + np.square(columns["actions"][0, 1:]).mean()
    assert losses[1] == pytest.approx(losses[0] + 0.5 * abs(losses[0]) * distance, abs=1e-5)


@pytest.mark.parametrize(("action", "masked"), [(BOX, False), (CHOICE, True), (HYBRID, True)])
def test_gradients_with_batch_norm_are_autograds(action, masked):
    batch = make_batch(action, [20, 1, 30], masked=masked, terminated=np.array([True, True, False]))
    learners = [make_learner(action, network={"autograd": each}, batch_norm=True) for each in (False, True)]
    assert_alike(*(differentiate(learner, batch, 40) for learner in learners), 1e-5)
    assert learners[0].step.engine == "compiled"


def test_batch_norm_is_torchs_over_steps_and_next_steps_as_one_batch():
    learner = make_learner(BOX, network={"hidden": (16,)}, batch_norm=True)
    critic = learner.networks.critics.twins[0]
    now, following = np.random.default_rng(0).normal([[[0]], [[3]]], 2, (2, 21, 5)).astype(np.float32)
    step = learner.parts.gradient_step(
        lambda s: {"values": critic(s.now, critic.measure(s.now, s.following))}
    )
    found = step.run([{"now": now, "following": following}])["values"]

    def normalized(rows):
        return torch.nn.functional.batch_norm(rows, None, None, training=True, eps=1e-3)

    own = {name.removeprefix("critic1."): torch.tensor(a) for name, a in critic.parameters.arrays().items()}
    hidden = normalized(torch.tensor(np.vstack([now, following]))) @ own["0.weight"].T + own["0.bias"]
    expected = normalized(hidden).relu() @ own["1.weight"].T + own["1.bias"]
    np.testing.assert_allclose(found, expected[:21], atol=1e-5)
