"""Which steps a replay draws with `recency`."""

import numpy as np
import pytest

from relayrl_core import ConfigError
from relayrl_nets.replay.recency import Recency
from tests.plugins.algo_sac.stock import BOX, feed, make_batch, make_learner

DRAWS = 200_000


def shares(recency, stored):
    return np.bincount(recency.ages(DRAWS, stored, np.random.default_rng(0)), minlength=stored) / DRAWS


def test_half_of_the_draws_are_from_the_newest_eighth_and_the_oldest_keep_a_third():
    drawn = shares(Recency(2), 800)
    assert len(drawn) == 800
    assert drawn[:100].sum() == pytest.approx(0.5, abs=0.005)
    assert drawn[-40:].mean() * 800 == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(("together", "newest"), [(1, 8), (100, 100), (5000, 800)])
def test_the_newest_steps_share_their_chances(together, newest):
    drawn = shares(Recency(2, together), 800)[:newest]
    np.testing.assert_allclose(drawn, (newest / 800) ** (1 / 3) / newest, rtol=0.3)


def test_ages_count_back_from_the_newest_step_after_the_ring_has_wrapped():
    replay = make_learner(BOX, buffer_size=80).replay
    for first in range(0, 130, 10):
        rewards = np.arange(first, first + 10, dtype=np.float32)
        replay.add(make_batch(BOX, [10], rewards=rewards, terminated=np.array([True])))
    drawn = replay.sample(20_000, np.random.default_rng(0), recency=Recency(2)).rewards
    assert set(drawn) == set(range(50, 130))
    assert (drawn >= 120).mean() == pytest.approx(0.5, abs=0.02)


def test_a_learner_draws_a_batchs_steps_alike_and_more_than_earlier_ones(monkeypatch):
    learner, drawn = make_learner(BOX, recency=2.0, learning_starts=350), []
    columns = learner.parts.columns
    monkeypatch.setattr(learner.parts, "columns", lambda steps: drawn.append(steps.slots) or columns(steps))
    for length in (350, 50):
        feed(learner, make_batch(BOX, [length], terminated=np.array([True])))
    slots = np.concatenate(drawn)
    assert ((slots >= 350) & (slots < 375)).mean() == pytest.approx(0.25, abs=0.04)
    assert (slots >= 375).mean() == pytest.approx(0.25, abs=0.04)


def test_recency_and_priorities_exclude_each_other():
    with pytest.raises(ConfigError, match=r"algorithm\.prioritized and algorithm\.recency"):
        make_learner(BOX, recency=1.0, prioritized=True)
