import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_algo_ppo import PpoConfig
from relayrl_core import Context, Schedule
from relayrl_nets import NetworkConfig

ACTION = gym.Box(-1, 1, (2,))


@pytest.fixture
def update(make_batch):
    """The steps come from a policy whose divergence from the learner's is about 0.2."""
    return lambda learner: learner.learn({"default": make_batch(ACTION, [64])}, 64, 0.0)


def settings(desired_kl, rate, **others):
    rates = {"desired_kl": desired_kl, "learning_rate": Schedule.constant(rate)}
    return {"n_steps": 64, "batch_size": 32, "n_epochs": 2, **rates, **others}


@pytest.mark.parametrize("autograd", [False, True])
@pytest.mark.parametrize(
    ("desired_kl", "first", "last"),
    [
        (0.01, 1e-3, 1e-3 / 1.5**3),  # Each of the four minibatches but the first moves the rate.
        (10.0, 1e-3, 1e-3 * 1.5**3),
        (0.25, 1e-3, 1e-3),
        (0.01, 2e-5, 1e-5),
        (10.0, 5e-3, 1e-2),
        (0.01, 1e-6, 1e-6),
    ],
)
def test_the_rate_follows_the_divergence(make_learner, update, autograd, desired_kl, first, last):
    learner = make_learner(ACTION, **settings(desired_kl, first), network=NetworkConfig(autograd=autograd))
    figures = update(learner)
    assert (figures["learning_rate"], figures["gradient_steps"]) == (pytest.approx(last), 4)


def test_a_rate_that_stays_gives_the_plain_update(make_learner, update):
    adapting, plain = (make_learner(ACTION, **settings(kl, 1e-3)) for kl in (0.25, None))
    assert update(adapting) == pytest.approx(update(plain), abs=1e-6)
    np.testing.assert_equal(dict(adapting.state().arrays), dict(plain.state().arrays))


def test_the_rate_is_resumed_and_target_kl_still_ends_an_update(make_learner, update):
    first, second = (make_learner(ACTION, **settings(0.01, 1e-3)) for _ in range(2))
    update(first)
    second.restore(first.state())
    assert update(second)["learning_rate"] == pytest.approx(1e-3 / 1.5**6)
    assert update(make_learner(ACTION, **settings(0.01, 1e-3, target_kl=1e-6)))["gradient_steps"] == 0


def test_a_schedule_is_refused_and_the_default_is_none():
    with pytest.raises(ValueError, match="make learning_rate one number"):
        PpoConfig(desired_kl=0.01, learning_rate=Schedule(1e-3, 0.0))
    assert PpoConfig(desired_kl=0.01).settled(Context(steps=1000)).learning_rate == Schedule.constant(1e-3)
