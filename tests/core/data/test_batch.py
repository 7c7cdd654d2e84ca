import numpy as np
from gymnasium import spaces

from relayrl_core import Batch, Joiner, Spaces


def batch(versions, lengths, observed, terminated=None, first_steps=None):
    steps, count = np.arange(len(versions), dtype=np.float32), len(lengths)
    return Batch(
        spaces=Spaces(spaces.Box(0, 99, (1,)), spaces.Discrete(2)),
        observations={"": steps[:, None]},
        actions={"": np.zeros(len(steps), np.int64)},
        rewards=steps,
        versions=np.array(versions),
        lengths=np.array(lengths),
        terminated=np.array(terminated or [0] * count, bool),
        truncated=np.zeros(count, bool),
        observed=np.array(observed, bool),
        final_observations={"": np.full((count, 1), 99, np.float32)},
        actor_ids=np.zeros((count, 16), np.uint8),
        stream_ids=np.zeros((count, 16), np.uint8),
        episodes=np.zeros(count, np.int64),
        first_steps=np.array(first_steps or [0] * count),
    )


def test_a_step_without_an_outcome_becomes_the_final_observation():
    kept = batch([0] * 6, [3, 1, 2], observed=[0, 0, 0], terminated=[0, 0, 1]).learnable()
    assert kept.rewards.tolist() == [0, 1, 4, 5]
    assert kept.lengths.tolist() == [2, 2]
    assert kept.following(kept.observations[""], kept.final_observations[""])[:2, 0].tolist() == [1, 2]


def test_stale_steps_are_left_out_and_the_rest_keep_their_place():
    kept = batch([1, 2, 3, 1, 1], [3, 2], observed=[1, 1]).learnable(oldest_version=2)
    assert (kept.rewards.tolist(), kept.lengths.tolist(), kept.first_steps.tolist()) == ([1, 2], [2], [1])


def test_pieces_join_up_and_are_cut_again_at_the_limit():
    pieces = batch([0] * 7, [2, 3, 2], observed=[1, 1, 1], terminated=[0, 0, 1], first_steps=[0, 2, 5])
    (whole,) = Joiner().add(pieces.trajectories())
    assert (whole.rewards.tolist(), whole.terminated) == (list(range(7)), True)
    head, tail = Joiner(limit=4).add(pieces.trajectories())
    assert (len(head), head.terminated, head.final_observation.tolist()) == (4, False, [4])
    assert (tail.first_step, tail.rewards.tolist(), tail.terminated) == (4, [4, 5, 6], True)
    assert head.id != tail.id
