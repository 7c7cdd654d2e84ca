import json
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

from relayrl_core import SOLE_POLICY, ConfigError, RelayError, Schedule, State
from tests.plugins.algo_sac.stock import BOX, CHOICE, HYBRID, feed, make_batch, make_learner


def saved(learner):
    state = learner.state()
    return State({name: a.copy() for name, a in state.arrays.items()}, json.loads(json.dumps(state.values)))


def epsilon(learner):
    return learner.models()[SOLE_POLICY].metadata.meaning.epsilon


@pytest.mark.parametrize("autograd", [False, True])
def test_targets_move_by_tau_at_their_interval(autograd):
    learner = make_learner(BOX, tau=0.1, target_update_interval=2, network={"autograd": autograd})
    first = saved(learner).arrays
    feed(learner, make_batch(BOX, [1]))
    np.testing.assert_array_equal(saved(learner).arrays["target.critic2.1.weight"], first["critic2.1.weight"])
    feed(learner, make_batch(BOX, [1]))
    now = saved(learner).arrays
    for name in ("critic1.0.weight", "critic2.1.weight"):
        assert np.abs(now[name] - first[name]).max() > 1e-4
        np.testing.assert_allclose(now[f"target.{name}"], 0.9 * first[name] + 0.1 * now[name], atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("choice_rises", [False, True])
@pytest.mark.parametrize("parameters_rise", [False, True])
def test_each_temperature_moves_towards_its_own_target(choice_rises, parameters_rise):
    # No entropy can pass ln 3 for the choice, or 3 ln 2 for the parameters.
    targets = {
        "target_choice_entropy": float(choice_rises),
        "target_entropy": Schedule.constant(3.0 if parameters_rise else -3.0),
    }
    figures = feed(make_learner(HYBRID, ent_coef="auto_0.5", **targets), make_batch(HYBRID, [10]))
    for name, rises in (("choice_ent_coef", choice_rises), ("ent_coef", parameters_rise)):
        assert 1e-3 < math.log(figures[name] / 0.5) * (1 if rises else -1) < 1e-2


def test_a_forced_choice_does_not_raise_its_temperature():
    masks = np.tile([False, True, False], (10, 1))
    figures = feed(make_learner(CHOICE), make_batch(CHOICE, [10], masks=masks))
    assert (figures["choice_entropy"], figures["choice_ent_coef"]) == (0, 1)


def test_a_given_temperature_follows_its_schedule():
    figures = feed(make_learner(HYBRID, ent_coef=Schedule(0.4, 0.0)), make_batch(HYBRID, [10]), 0.5)
    assert figures["ent_coef"] == figures["choice_ent_coef"] == 0.2


@pytest.mark.parametrize(("ending", "value"), [("truncated", 10), ("terminated", 1)])
def test_a_time_limit_is_not_the_end(ending, value):
    settings = {"gamma": 0.9, "tau": 0.2, "learning_rate": Schedule.constant(0.01), "gradient_steps": 20}
    learner = make_learner(CHOICE, ent_coef=Schedule.constant(0), **settings)
    same = {"": np.ones((30, 3), np.float32)}
    fields = {"observations": same, "final_observations": same, ending: np.ones(30, bool)}
    figures = feed(learner, make_batch(CHOICE, [1] * 30, rewards=np.ones(30, np.float32), **fields))
    assert -figures["actor_loss"] == pytest.approx(value, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("gradient_steps", "expected"), [(3, 18), (-1, 50)])
@pytest.mark.parametrize("sizes", [[60], [1] * 60, [7, 2, 40, 11]])
def test_gradient_steps_depend_on_the_count_of_steps_alone(sizes, gradient_steps, expected):
    learner = make_learner(BOX, copies=2, train_freq=4, gradient_steps=gradient_steps, learning_starts=10)
    for size in sizes:
        feed(learner, make_batch(BOX, [size]))
    assert learner.interval == 8
    assert learner.state().arrays["adam.critics.steps"] == expected


def test_actions_are_uniform_until_learning_starts():
    learner = make_learner(BOX, learning_starts=5)
    assert feed(learner, make_batch(BOX, [4])) is None
    assert epsilon(learner) == 1
    assert feed(learner, make_batch(BOX, [1])) == {"replay_steps": 5}
    assert epsilon(learner) == 0


@pytest.mark.slow
@pytest.mark.parametrize("autograd", [False, True])
@pytest.mark.parametrize("prioritized", [False, True])
def test_a_restored_learner_makes_the_same_updates(prioritized, autograd):
    settings = {
        "prioritized": prioritized,
        "buffer_size": 40,
        "train_freq": 3,
        "normalize_observations": True,
    }
    first, second = (make_learner(HYBRID, seed=n, network={"autograd": autograd}, **settings) for n in (0, 1))
    last = make_batch(HYBRID, [30, 20], masked=True)
    feed(first, last)
    second.restore(saved(first))
    joining = make_batch(HYBRID, [1, 1], observations=last.final_observations, first_steps=last.lengths)
    for batch in (joining, make_batch(HYBRID, [9], seed=1, masked=True)):
        assert feed(first, batch, 0.5) == feed(second, batch, 0.5)
    assert saved(first).values == saved(second).values
    np.testing.assert_equal(saved(first).arrays, saved(second).arrays)
    assert first.models()[SOLE_POLICY].snapshot().data == second.models()[SOLE_POLICY].snapshot().data


def test_critics_with_batch_norm_are_not_taken_for_ones_with_layer_norm():
    first, second = (
        make_learner(BOX, network={"layer_norm": True}, batch_norm=each) for each in (True, False)
    )
    with pytest.raises(ConfigError, match=r"algorithm\.batch_norm is false"):
        second.restore(saved(first))


def test_a_checkpoint_resumes_on_the_other_path_with_priorities_and_more_room():
    first = make_learner(BOX)
    feed(first, make_batch(BOX, [30]))
    second = make_learner(BOX, network={"autograd": True}, prioritized=True, buffer_size=900)
    second.restore(saved(first))
    figures = feed(second, make_batch(BOX, [2], seed=1))
    assert (figures["replay_steps"], figures["gradient_steps"]) == (32, 32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"buffer_size": 20}, "buffer_size"),
        ({"network": {"hidden": (8,)}}, "network.hidden"),
        ({"normalize_observations": True}, "normalize_observations"),
    ],
)
def test_a_checkpoint_that_does_not_fit_names_the_setting(change, named):
    learner = make_learner(BOX)
    feed(learner, make_batch(BOX, [30]))
    with pytest.raises(ConfigError, match=f"algorithm.{named}"):
        make_learner(BOX, **change).restore(saved(learner))


@pytest.mark.slow
@pytest.mark.parametrize("with_state", [False, True])
def test_start_from_takes_weights_but_no_replay_and_acts_with_them(with_state):
    first, second = make_learner(HYBRID), make_learner(HYBRID, seed=1, learning_starts=100)
    feed(first, make_batch(HYBRID, [10]))
    second.start_from(first.models(), saved(first) if with_state else None)
    theirs, ours = saved(first).arrays, saved(second).arrays
    np.testing.assert_array_equal(ours["actor.1.weight"], theirs["actor.1.weight"])
    for name in ("critic1.1.weight", "target.critic2.0.weight", "log_temperatures"):
        assert np.array_equal(ours[name], theirs[name]) == with_state
    assert (len(second.replay), epsilon(second)) == (0, 0)


@pytest.mark.parametrize(
    ("action", "problem"),
    [(gym.MultiDiscrete([2, 3]), "at most one"), (gym.Box(-np.inf, 0, (1,)), "finite bounds")],
)
def test_unsupported_actions_are_refused(action, problem):
    with pytest.raises(ConfigError, match=problem):
        make_learner(action)


def test_an_infinite_loss_is_an_error_and_moves_no_weight():
    learner = make_learner(BOX)
    before = saved(learner).arrays
    with pytest.raises(RelayError, match="NaN or infinite"):
        feed(learner, make_batch(BOX, [4], rewards=np.full(4, 3e38, np.float32)))
    np.testing.assert_array_equal(saved(learner).arrays["critic1.0.weight"], before["critic1.0.weight"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_makes_the_same_updates():
    batch = make_batch(HYBRID, [5], masked=True)
    figures = [
        feed(make_learner(HYBRID, device=device, prioritized=True), batch) for device in ("cpu", "cuda")
    ]
    assert figures[1] == pytest.approx(figures[0], rel=1e-2)


def test_only_the_random_actions_are_correlated_by_default():
    learner = make_learner(BOX, learning_starts=5)
    assert learner.models()[SOLE_POLICY].metadata.meaning.noise_correlation == 0.9
    feed(learner, make_batch(BOX, [6]))
    assert learner.models()[SOLE_POLICY].metadata.meaning.noise_correlation == 0


@pytest.mark.parametrize("terminated", [False, True])
def test_by_default_the_critics_are_clipped_once_an_episode_has_terminated(terminated):
    batch = make_batch(BOX, [20], terminated=np.array([terminated]), truncated=np.array([not terminated]))
    first, resumed, alike, other = (
        make_learner(BOX, clipped_double_q=each, policy_delay=2)
        for each in (None, None, terminated, not terminated)
    )
    for learner in (first, alike, other):
        feed(learner, batch)
    resumed.restore(first.state())
    losses = [feed(each, make_batch(BOX, [4]))["critic_loss"] for each in (first, resumed, alike, other)]
    assert losses[0] == losses[1] == losses[2] != losses[3]


def test_the_target_entropy_follows_its_schedule():
    learners = [make_learner(BOX, target_entropy=Schedule(3.0, -3.0)) for _ in range(2)]
    early, late = (
        feed(learner, make_batch(BOX, [20]), progress)["ent_coef"]
        for learner, progress in zip(learners, (0.0, 1.0), strict=True)
    )
    assert early > 1 > late
