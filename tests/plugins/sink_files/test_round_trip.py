import json
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from relayrl_core import InputError, Trajectory
from tests.plugins.sink_files.stock import FORMAT, LAYOUTS, episode, exact, ids, open_sink, read, store

DTYPES = [*["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "?", "u2", "u4", "u8"], ml_dtypes.bfloat16]
LEAVES = st.builds(np.zeros, st.lists(st.integers(0, 3), max_size=2), st.sampled_from(DTYPES))
NESTS = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=3) | st.integers(0, 3), inner, max_size=3)
    ),
    max_leaves=5,
)


def fill(nest, rows, rng):
    """Random bits, so that NaNs, infinities and subnormal numbers all turn up."""
    if isinstance(nest, dict):
        return {key: fill(child, rows, rng) for key, child in nest.items()}
    if isinstance(nest, tuple):
        return tuple(fill(child, rows, rng) for child in nest)
    bits = rng.integers(0, 2 if nest.dtype == bool else 256, int(np.prod(rows)) * nest.nbytes, np.uint8)
    return bits.view(nest.dtype).reshape(rows + nest.shape)


@st.composite
def trajectories(draw):
    steps, observation, action = draw(st.integers(0, 4)), draw(NESTS), draw(NESTS)
    rng, flag, mask = np.random.default_rng(draw(st.integers(0, 999))), st.booleans(), np.zeros(3, bool)
    rewards = draw(st.lists(st.floats(width=32, allow_nan=False), min_size=steps, max_size=steps))
    return Trajectory(
        id=draw(st.text()),
        actor_id=draw(st.text() | st.uuids().map(str) | st.uuids().map(lambda u: u.hex)),
        episode=draw(st.integers(0, 2**62)),
        first_step=draw(st.integers(0, 2**62)),
        observations=fill(observation, (steps,), rng),
        actions=fill(action, (steps,), rng),
        rewards=np.array(rewards, np.float32),
        versions=rng.integers(-1, 3, steps),
        masks=fill(mask, (steps,), rng) if draw(flag) else None,
        terminated=draw(flag),
        truncated=draw(flag),
        final_observation=fill(observation, (), rng) if draw(flag) else None,
        final_mask=fill(mask, (), rng) if draw(flag) else None,
        raw_actions=draw(flag),
        timestamp=draw(st.integers(0, 2**64 - 1)),
    )


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(written=st.lists(trajectories(), min_size=1, max_size=3, unique_by=lambda each: each.id))
def test_any_trajectory_comes_back_exactly_also_after_conversion(layout, written):
    with tempfile.TemporaryDirectory() as name:
        first, second = Path(name, "first"), Path(name, "second")
        store(layout, first, written)
        assert exact(read(first)) == exact(written)
        assert FORMAT.convert(first, second) == []
        assert exact(read(second)) == exact(written)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_dtype_comes_back_as_array_and_as_scalar(layout, tmp_path):
    written = []
    for number, dtype in enumerate(DTYPES):
        values = np.arange(6).reshape(3, 2).astype(dtype)
        written.append(
            episode(number, observations=values, actions=values[:, 1], final_observation=values[0])
        )
    store(layout, tmp_path, written)
    assert exact(read(tmp_path)) == exact(written)


def test_a_float32_that_its_shortest_digits_would_change_comes_back(tmp_path):
    values = np.array([0x15AE43FD] * 3, np.uint32).view(np.float32)
    store("csv", tmp_path, [written := episode(observations=values, rewards=values)])
    assert exact(read(tmp_path)) == exact([written])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_image_larger_than_the_csv_modules_limit_comes_back(layout, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 200, 200, 3), np.uint8)
    store(layout, tmp_path, [written := episode(observations=images, final_observation=images[0])])
    assert exact(read(tmp_path)) == exact([written])


def test_a_reward_that_is_not_finite_leaves_the_description_valid_json(tmp_path):
    store("csv", tmp_path, [episode(steps=1, terminated=False, rewards=np.array([np.nan], np.float32))])
    assert np.isnan(read(tmp_path)[0].rewards).all()
    assert '"total_reward": "nan"' in json.dumps(FORMAT.describe(tmp_path), allow_nan=False)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "fault", [{"actions": np.arange(2)}, {"actions": np.array(list("abc"))}, {"timestamp": -1}]
)
def test_a_trajectory_that_cannot_be_stored_is_refused_alone(layout, fault, tmp_path):
    sink = open_sink(layout, tmp_path)
    with pytest.raises(InputError, match="'episode 0' cannot be stored"):
        sink.write(episode(**fault))
    sink.write(episode(1))
    sink.close()
    assert ids(tmp_path) == ["episode 1"]


def test_a_long_trajectory_spans_several_arrow_batches_between_short_ones(tmp_path):
    written = [episode(0), episode(1, steps=12, width=250_000), episode(2, terminated=False)]
    store("packed", tmp_path, written)
    assert exact(read(tmp_path)) == exact(written)
    (file,) = tmp_path.glob("*.arrow")
    assert pa.ipc.open_file(pa.py_buffer(file.read_bytes())).num_record_batches >= 3
