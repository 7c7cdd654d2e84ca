import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_algo_ppo.advantage import gae
from relayrl_algo_ppo.minibatches import split
from relayrl_core import Schedule
from relayrl_nets import RewardScaler

TWO = gym.Discrete(2)


def test_truncation_bootstraps_and_termination_does_not():
    advantage = gae(
        reward=np.ones(4, np.float32),
        value=np.float32([2, 4, 2, 4]),
        next_value=np.float32([4, 10, 4, 10]),
        terminated=np.array([0, 0, 0, 1], bool),
        last=np.array([0, 1, 0, 1], bool),
        gamma=0.5,
        lam=0.8,
    )
    # Last step, truncated: 1 + 0.5*10 - 4 = 2; terminated: 1 - 4 = -3.
    # First step: (1 + 0.5*4 - 2) + 0.5*0.8 * (2 or -3) = 1.8 or -0.2.
    np.testing.assert_allclose(advantage, [1.8, 2.0, -0.2, -3.0], atol=1e-6)


def test_a_reward_reaches_back_through_its_own_episode_only(make_learner, make_batch):
    policy = make_learner(TWO, gamma=0.9, gae_lambda=1.0).policy
    before, after = (
        policy.prepare(make_batch(TWO, [5, 11], rewards=np.float32([0] * 15 + [last])))["advantages"]
        for last in (0, 1)
    )
    np.testing.assert_array_equal(after[:5], before[:5])
    np.testing.assert_allclose(after[5:] - before[5:], 0.9 ** np.arange(10, -1, -1), atol=1e-5)


@pytest.mark.parametrize(("ending", "value"), [("truncated", 10), ("terminated", 1)])
def test_a_time_limit_is_not_the_end(make_learner, make_batch, ending, value):
    learner = make_learner(TWO, n_steps=8, gamma=0.9, learning_rate=Schedule(1e-2, 0))
    same = {"": np.ones((8, 3), np.float32)}
    fields = {"observations": same, "final_observations": same, "rewards": np.ones(8, np.float32)}
    batch = make_batch(TWO, [1] * 8, **fields, **{ending: np.ones(8, bool)})
    for update in range(150):
        learner.learn({"default": batch}, 8, update / 150)
    assert learner.policy.critic.predict(same[""])[0, 0] == pytest.approx(value, abs=0.2)


def test_the_discounted_return_carries_over_cuts_but_not_ends(make_batch):
    scaler, stream = RewardScaler(gamma=0.5), np.zeros((3, 16), np.uint8)
    scaler(make_batch(TWO, [2], rewards=np.float32([8, 8]), stream_ids=stream[:1]))
    ended = np.array([False, True, True])
    scaled = scaler(
        make_batch(TWO, [1, 2, 1], rewards=np.float32([8] * 4), stream_ids=stream, truncated=ended)
    )
    np.testing.assert_allclose(scaled, 8 / np.std([8, 12, 14, 15, 15.5, 8]), rtol=1e-3)
    assert not len(scaler.state()["returns.streams"])


@pytest.mark.parametrize(
    ("rows", "nominal", "batch_size", "count"),
    [
        (259, 256, 256, 1),
        (2088, 2048, 64, 32),
        (2010, 2048, 64, 32),
        (100, 100, 64, 2),
        (512, 256, 64, 8),
        (7, 8, 1, 7),
    ],
)
def test_a_ragged_rollout_has_the_nominal_number_of_minibatches(rows, nominal, batch_size, count):
    parts = [range(rows)[part] for part in split(rows, nominal, batch_size)]
    assert len(parts) == count
    assert [row for part in parts for row in part] == list(range(rows))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_many_streams_carry_their_returns_as_each_would_alone(make_batch):
    """Streams take turns, go on within a batch and across batches, and start anew with or without an end."""
    rng, scaler, so_far, expected = np.random.default_rng(0), RewardScaler(gamma=0.5), {}, []
    for _ in range(4):
        streams, lengths = rng.integers(6, size=20, dtype=np.uint8), rng.integers(1, 4, size=20)
        ended, first_steps = rng.random(20) < 0.3, rng.integers(4, size=20)
        ids = np.pad(streams[:, None], ((0, 0), (0, 15)))
        batch = make_batch(TWO, lengths.tolist(), stream_ids=ids, terminated=ended, first_steps=first_steps)
        scaler(batch)
        rewards = iter(batch.rewards.tolist())
        for stream, length, ends, first in zip(streams, lengths, ended, first_steps, strict=True):
            total = so_far.get(stream, 0) if first else 0
            expected += [total := 0.5 * total + next(rewards) for _ in range(length)]
            so_far[stream] = 0 if ends else total
    np.testing.assert_allclose(
        [*scaler.moments.mean, *scaler.moments.std], [np.mean(expected), np.std(expected)]
    )
