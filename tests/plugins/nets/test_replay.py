import numpy as np
import pytest
from gymnasium import spaces as gym
from hypothesis import given, strategies as st

from relayrl_core import Batch, ConfigError, InputError
from relayrl_nets.replay.priorities import SumTree
from relayrl_nets.replay.ram import available_bytes
from tests.plugins.algo_sac.stock import BOX, CHOICE, make_batch, make_learner

NUMBER = gym.Box(0, np.inf, (1,))
PIECES = st.tuples(
    st.integers(0, 2), st.integers(1, 9), st.sampled_from(["cut", "cut", "terminated", "truncated"])
)


@pytest.mark.slow
@given(
    st.lists(st.lists(PIECES, min_size=1, max_size=5), min_size=1, max_size=12),
    st.integers(2, 60),
    st.booleans(),
)
def test_every_drawn_step_is_one_that_happened(batches, capacity, prioritized):
    replay = make_learner(CHOICE, observation=NUMBER, buffer_size=capacity, prioritized=prioritized).replay
    places, happened, rng = {n: (0, 0, 10_000 * n) for n in range(3)}, set(), np.random.default_rng(0)
    for pieces in batches:
        parts = []
        for stream, length, end in pieces:
            episode, step, first = places[stream]
            seen = np.arange(first, first + length + 1, dtype=np.float32)[:, None]
            parts.append(
                make_batch(
                    CHOICE,
                    [length],
                    observation=NUMBER,
                    observations={"": seen[:-1]},
                    final_observations={"": seen[-1:]},
                    rewards=-seen[:-1, 0],
                    terminated=np.array([end == "terminated"]),
                    truncated=np.array([end == "truncated"]),
                    stream_ids=np.full((1, 16), stream, np.uint8),
                    episodes=np.array([episode]),
                    first_steps=np.array([step]),
                )
            )
            last = first + length
            happened |= {
                (n, -n, None if end == "terminated" and n + 1 == last else n + 1) for n in range(first, last)
            }
            places[stream] = (episode, step + length, last) if end == "cut" else (episode + 1, 0, last + 5)
        replay.add(Batch.concatenate(parts))
        assert len(replay) == replay.state().arrays["replay.has_step"].sum()
        if len(replay):
            steps = replay.sample(1500, rng)
            reached = np.where(steps.terminated, None, steps.next_observations[""][:, 0])
            drawn = set(zip(steps.observations[""][:, 0], steps.rewards, reached, strict=True))
            assert drawn <= happened
            assert len(drawn) == len(replay)
    if len(happened) + sum(map(len, batches)) <= capacity:
        assert len(replay) == len(happened)


def test_images_cut_after_every_step_are_stored_once_as_bytes():
    image = gym.Box(0, 255, (84, 84, 4), np.uint8)
    replay = make_learner(CHOICE, observation=image, buffer_size=300, prioritized=True).replay
    frames = np.random.default_rng(0).integers(0, 256, (51, 2, 84, 84, 4), np.uint8)
    for step in range(50):
        seen = {"observations": {"": frames[step]}, "final_observations": {"": frames[step + 1]}}
        replay.add(make_batch(CHOICE, [1, 1], first_steps=np.full(2, step), **seen))
    assert len(replay) == 100
    assert replay.nbytes < 1.01 * 300 * 84 * 84 * 4
    assert sum(array.nbytes for array in replay.state().arrays.values()) < 1.05 * frames[1:].nbytes
    assert replay.sample(2, np.random.default_rng(0)).observations[""].dtype == np.uint8


def test_a_piece_that_begins_elsewhere_is_not_joined():
    replay = make_learner(BOX).replay
    first, second = make_batch(BOX, [1]), make_batch(BOX, [1], seed=1, first_steps=np.array([1]))
    replay.add(first)
    replay.add(second)
    steps = replay.sample(20, np.random.default_rng(0))
    reached = steps.next_observations[""][steps.rewards == first.rewards[0]]
    np.testing.assert_array_equal(reached[:1], first.final_observations[""])


def test_masks_follow_their_observations():
    replay, batch = make_learner(CHOICE).replay, make_batch(CHOICE, [9], masked=True)
    replay.add(batch)
    steps = replay.sample(50, np.random.default_rng(0))
    np.testing.assert_array_equal(steps.masks, batch.masks[steps.slots])
    np.testing.assert_array_equal(
        steps.next_masks, batch.following(batch.masks, batch.final_masks)[steps.slots]
    )


def test_a_step_whose_mask_allows_nothing_is_refused():
    replay = make_learner(CHOICE).replay
    with pytest.raises(InputError, match="allows nothing"):
        replay.add(make_batch(CHOICE, [2], masks=np.zeros((2, 3), bool)))
    assert not len(replay)


def test_priorities_and_weights_follow_the_errors():
    replay = make_learner(BOX, prioritized=True, priority_alpha=0.5).replay
    replay.add(make_batch(BOX, [2], terminated=np.ones(1, bool)))
    replay.reprioritize(np.arange(2), np.array([1.0, 16.0]))
    replay.add(make_batch(BOX, [1]))
    steps = replay.sample(20_000, np.random.default_rng(0), beta=0.5)
    # The priorities are 1 and 4, and the new step gets the highest.
    np.testing.assert_allclose(np.bincount(steps.slots) / 20_000, [1 / 9, 4 / 9, 4 / 9], atol=0.01)
    np.testing.assert_allclose(steps.weights, np.where(steps.slots, 0.5, 1), atol=1e-5)


def test_a_million_updates_leave_the_sums_true():
    tree, rng = SumTree(5000), np.random.default_rng(0)
    for _ in range(1000):
        tree.set(rng.integers(5000, size=1000), 10 ** rng.uniform(-3, 3, 1000))
    tree.set(np.arange(5000), 0.0)
    tree.set(np.array([3, 700, 4999]), np.array([1e-12, 2e-12, 7e-12]))
    slots, counts = np.unique(tree.draw(50_000, rng), return_counts=True)
    assert slots.tolist() == [3, 700, 4999]
    np.testing.assert_allclose(counts / 50_000, [0.1, 0.2, 0.7], atol=0.01)


def test_a_replay_beyond_memory_is_refused_with_its_size():
    # A slot has 12 bytes of observation, 8 of action and 14 more.
    with pytest.raises(ConfigError, match=r"algorithm\.buffer_size .* needs 34,816\.0 GiB"):
        make_learner(BOX, buffer_size=2**40)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8192),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "max"}, 8192),
        (
            {
                "proc/self/cgroup": "0::/pod/job",
                "sys/fs/cgroup/pod/memory.max": "5000",
                "sys/fs/cgroup/pod/memory.current": "3000",
                "sys/fs/cgroup/pod/memory.stat": "anon 2500\ninactive_file 500",
            },
            2500,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/job\n4:memory:/job",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
                "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000",
            },
            4000,
        ),
    ],
)
def test_available_memory_minds_a_containers_limit(tmp_path, files, expected):
    for name, text in ({"proc/meminfo": "MemTotal: 16 kB\nMemAvailable: 8 kB"} | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == expected


@pytest.mark.parametrize("terminated", [False, True])
def test_n_steps_add_up_as_far_as_the_episode_goes(terminated):
    replay, seen = make_learner(CHOICE, observation=NUMBER).replay, np.arange(5, dtype=np.float32)[:, None]
    ends = {"terminated": np.array([terminated]), "truncated": np.array([not terminated])}
    steps = {
        "observations": {"": seen[:4]},
        "final_observations": {"": seen[4:]},
        "rewards": np.float32([1, 2, 4, 8]),
    }
    replay.add(make_batch(CHOICE, [4], observation=NUMBER, **steps, **ends))
    replay.add(
        make_batch(CHOICE, [1], observation=NUMBER, observations={"": seen[:1] + 9}, episodes=np.array([1]))
    )
    drawn = replay.sample(200, np.random.default_rng(0), n_steps=3, gamma=0.5)
    found = {
        o.item(): row
        for o, *row in zip(
            drawn.observations[""], drawn.rewards, drawn.discounts, drawn.terminated, strict=True
        )
    }
    assert [found[n] for n in range(4)] == [
        [3, 0.125, False],
        [6, 0.125, terminated],
        [8, 0.25, terminated],
        [8, 0.5, terminated],
    ]
    assert (drawn.next_observations[""][drawn.observations[""] == 0] == 3).all()


@pytest.mark.parametrize("axis", [0, 2])
def test_a_stacks_frames_are_stored_once_and_come_back(axis):
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 256, (400, 36, 36), np.uint8)
    stacks = np.stack([np.moveaxis(frames[n : n + 4], 0, axis) for n in range(391)])
    space = gym.Box(0, 255, stacks.shape[1:], np.uint8)
    replay, copy = (make_learner(CHOICE, observation=space, buffer_size=100).replay for _ in range(2))
    for first in range(0, 390, 3):
        steps = {
            "observations": {"": stacks[first : first + 3]},
            "final_observations": {"": stacks[first + 3][None]},
        }
        numbers = {"rewards": np.arange(first, first + 3, dtype=np.float32), "first_steps": np.array([first])}
        replay.add(make_batch(CHOICE, [3], observation=space, **steps, **numbers))
    assert sum(array.nbytes for array in replay.state().arrays.values()) < 1.5 * 100 * frames[0].nbytes
    copy.restore(replay.state())
    drawn = copy.sample(300, rng)
    np.testing.assert_array_equal(drawn.observations[""], stacks[drawn.rewards.astype(int)])
    np.testing.assert_array_equal(drawn.next_observations[""], stacks[drawn.rewards.astype(int) + 1])
