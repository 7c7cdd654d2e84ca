import contextlib
import json

import numpy as np
import pytest
from gymnasium import spaces as gym
from hypothesis import given, settings, strategies as st

from relayrl_core import Meaning, Metadata, ModelError, Spaces, load_model
from tests.core.model.graphs import fields, linear

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
shapes = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from([0, -1, 1, 2, 2**63, 10**400, "inf", "Box", "F32", "O", "float16", "bool"])
    | st.floats()
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["Cuda", "Tch", "type"]), inner)
    ),
    max_leaves=4,
)
leaves = st.one_of(
    st.builds(gym.Discrete, st.integers(1, 9), start=st.integers(-3, 3)),
    st.builds(gym.MultiDiscrete, shapes),
    st.builds(gym.MultiBinary, st.integers(1, 3)),
    st.builds(gym.Box, st.sampled_from([-np.inf, -0.1]), st.sampled_from([np.inf, 0.3]), shapes),
    st.builds(gym.Box, st.just(0), st.just(1), shapes, st.sampled_from([np.uint8, np.int64, np.bool_])),
    st.just(gym.Box(np.array([-np.inf, 0.1]), np.array([0.2, np.inf]), dtype=np.float64)),
)
spaces = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(gym.Tuple)
        | st.dictionaries(st.sampled_from("zaé"), inner, min_size=1).map(lambda d: gym.Dict(list(d.items())))
    ),
    max_leaves=3,
)
meanings = st.builds(Meaning, spaces=st.builds(Spaces, spaces, spaces), head=st.just("gaussian"))
metadatas = st.builds(
    Metadata,
    input_dtype=st.sampled_from(Metadata.dtypes),
    output_dtype=st.sampled_from(Metadata.dtypes),
    input_shape=shapes,
    output_shape=shapes,
    default_device=st.sampled_from([None, "cpu", "mps", "cuda:3"]),
    family=st.just("Tch"),
    meaning=meanings,
)


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@pytest.mark.slow
@quick
@given(metadatas)
def test_metadata_survives_strict_json(metadata):
    again = Metadata.from_json(json.loads(json.dumps(metadata.to_json(), allow_nan=False)))
    assert again == metadata
    assert again.meaning.spaces.observation == metadata.meaning.spaces.observation


@pytest.mark.slow
@settings(quick, max_examples=500)
@given(metadatas, st.data(), junk)
def test_damaged_metadata_is_refused_or_is_whole(metadata, data, replacement):
    damaged = json.loads(json.dumps(metadata.to_json()))
    node, key = data.draw(st.sampled_from(list(slots(damaged))))
    node[key] = replacement
    try:
        read = Metadata.from_json(damaged)
    except ModelError:
        return
    assert Metadata.from_json(read.to_json()).to_json() == read.to_json()


@quick
@given(st.sampled_from(list(fields())), junk | shapes.map(list))
def test_a_model_with_damaged_metadata_is_refused_or_is_right(key, replacement):
    with contextlib.suppress(ModelError):
        assert load_model(linear(), metadata=fields(**{key: replacement})).act([1, 2]).tolist() == [1, 4, 1]


@pytest.mark.parametrize("key", sorted(fields().keys() - {"default_device"}))
def test_a_missing_field_is_named(key):
    with pytest.raises(ModelError, match=f"{key} is missing"):
        Metadata.from_json({k: v for k, v in fields().items() if k != key})


@pytest.mark.parametrize(
    ("key", "wrong"),
    [
        ("input_shape", []),
        ("input_shape", [1, -1]),
        ("input_shape", [1] * 70),
        ("output_shape", [True]),
        ("input_dtype", "F32"),
        ("default_device", {"Cuda": True}),
        ("model_file", "metadata.json"),
    ],
)
def test_a_wrong_field_is_named(key, wrong):
    with pytest.raises(ModelError, match=f"^{key} is"):
        Metadata.from_json(fields(**{key: wrong}))


def test_the_lower_case_device_of_real_files_is_read():
    assert Metadata.from_json(fields(default_device="cpu")).to_json() == fields()


def test_a_newer_format_is_refused_by_name_whatever_else_changed():
    with pytest.raises(ModelError, match=r"format version 3.*Upgrade"):
        Metadata.from_json({"relayrl": {"format_version": 3}})


def test_a_vast_space_is_refused_before_it_is_allocated():
    box = {"type": "Box", "shape": [1 << 20, 1 << 20], "dtype": "float32", "low": [0], "high": [1]}
    ours = {"format_version": 1, "head": "gaussian", "spaces": {"observation": box, "action": box}}
    with pytest.raises(ModelError, match="more than"):
        Metadata.from_json(fields(relayrl=ours))
