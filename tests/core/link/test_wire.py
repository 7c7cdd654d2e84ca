import contextlib
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

from relayrl_core import Context, FrameError, Message, ModelError, Spaces, Wire, load_model
from relayrl_core.builtin.live.link.payloads import (
    Schema,
    experience_message,
    model_message,
    read_experience,
    read_models,
)
from tests.links import experience
from tests.processes import ROOT
from tests.tasks import linear_onnx

SPACES = Spaces(
    spaces.Dict({"place": spaces.Box(-1, 1, (2,)), "door": spaces.Discrete(3, start=1)}), spaces.Discrete(2)
)
SCHEMAS = {"default": Schema(SPACES, 0)}
FRAME = Wire().encode(experience_message(experience(SPACES)))
DTYPES = st.sampled_from(["bool", "uint8", "int16", "int64", "float16", "float32", "float64"])


@given(
    st.dictionaries(
        st.text(max_size=5), arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)), max_size=4
    )
)
def test_arrays_cross_exactly_and_are_read_where_they_lie(sent):
    sent = {name: array.T for name, array in sent.items()}
    received = Wire().decode(Wire().encode(Message("any", {"n": 1}, sent)))
    assert (received.kind, received.fields, list(received.arrays)) == ("any", {"n": 1}, list(sent))
    for name, array in received.arrays.items():
        np.testing.assert_array_equal(array, sent[name], strict=True)
        assert array.flags.aligned
        assert not array.flags.owndata


@pytest.mark.slow
@settings(max_examples=1500)
@given(
    st.lists(
        st.tuples(st.integers(0, len(FRAME) - 1), st.sampled_from(b'0189-.e"[],:{}n\0\xff')), max_size=3
    ),
    st.integers(0, 9),
)
def test_a_damaged_frame_is_refused_or_is_a_sound_batch(changes, cut):
    frame = bytearray(FRAME)
    for position, value in changes:
        frame[position] = value
    with contextlib.suppress(FrameError):
        for batch in read_experience(
            Wire().decode(frame[: len(frame) - (cut == 9)]), SCHEMAS
        ).batches.values():
            assert sum(map(len, batch.trajectories())) == len(batch) == 3
            assert np.isfinite(batch.rewards).all()
            assert set(batch.observations["door"]) <= {1, 2, 3}


@given(st.binary(max_size=60))
def test_noise_is_refused(noise):
    for frame in (noise, FRAME[:8] + noise):
        with pytest.raises(FrameError):
            Wire().decode(frame)


@pytest.mark.parametrize(
    ("name", "array", "reason"),
    [
        ("0/rewards", np.float32([1, np.nan, 1]), "NaN"),
        ("0/observations/place", np.zeros((3, 5), np.float32), "other spaces"),
        ("0/observations/door", np.array([1, 0, 1]), "outside"),
        ("0/samples", np.float32([[0], [2], [0]]), "outside"),
        ("0/lengths", np.array([2]), "add up"),
    ],
)
def test_a_batch_that_would_harm_the_learner_is_refused(name, array, reason):
    message = experience_message(experience(SPACES))
    message.arrays[name] = array
    with pytest.raises(FrameError, match=reason):
        read_experience(message, SCHEMAS)


def test_a_newer_format_and_a_large_frame_are_refused_by_name():
    with pytest.raises(FrameError, match="format version 3"):
        Wire().decode(FRAME[:3] + b"\3" + FRAME[4:])
    with pytest.raises(FrameError, match="max_megabytes"):
        Wire((), Context(frame_limit=len(FRAME) - 1)).decode(FRAME)


def test_a_model_from_the_network_must_be_our_own_kind_of_onnx():
    message = model_message({"default": load_model(linear_onnx())}, "run", 1)
    with pytest.raises(ModelError, match="must be ONNX"):
        read_models(message)


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    for frame in (pickle.dumps(Trap()), FRAME[:8] + pickle.dumps(Trap())):
        with pytest.raises(FrameError):
            Wire().decode(frame)
    assert not (tmp_path / "sprung").exists()
    sources = [*ROOT.glob("relayrl_core/**/*.py"), *ROOT.glob("plugins/*/relayrl_*/**/*.py")]
    users = ("import pickle", "from pickle", "cloudpickle", "torch.load(", "torch.save(", "allow_pickle=True")
    assert len(sources) > 100
    lines = {
        line.strip()
        for s in sources
        for line in s.read_text().splitlines()
        if any(word in line for word in users)
    }
    # Stable-Baselines3's files need these two. Its converter's tests show that neither runs anything.
    assert lines == {
        "import pickletools",
        'tensors = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)',
    }
