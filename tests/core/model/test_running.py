import numpy as np
import pytest
from gymnasium import spaces as gym
from onnx import TensorProto, helper, numpy_helper

from relayrl_core import InputError, Meaning, Metadata, ModelError, Spaces, load_model
from tests.core.model.graphs import WEIGHTS, fields, linear, masked, serialise, value

pytestmark = pytest.mark.parametrize("backend", ["onnx", "numpy"])
ROWS = np.arange(10.0).reshape(5, 2)
DTYPES = {
    "F16": (TensorProto.FLOAT16, np.float16, [0.5, -65504]),
    "F32": (TensorProto.FLOAT, np.float32, [0.1, -3e38]),
    "F64": (TensorProto.DOUBLE, np.float64, [0.1, -1e300]),
    "Bf16": (TensorProto.BFLOAT16, np.float32, [0.5, -(2.0**100)]),
    "Bool": (TensorProto.BOOL, np.bool_, [True, False]),
    "I8": (TensorProto.INT8, np.int8, [-128, 127]),
    "I16": (TensorProto.INT16, np.int16, [-300, 32767]),
    "I32": (TensorProto.INT32, np.int32, [-70_000, 2**31 - 1]),
    "I64": (TensorProto.INT64, np.int64, [-(2**62) - 1, 2**63 - 1]),
    "U8": (TensorProto.UINT8, np.uint8, [255, 7]),
}


@pytest.mark.parametrize("tag", DTYPES)
def test_every_dtype_is_run_masked_and_saved_exactly(tmp_path, backend, tag):
    kind, dtype, row = DTYPES[tag]
    node = helper.make_node("Concat", ["x", "x"], ["y"], axis=1)
    data = serialise([node], [value("x", ["n", 2], kind)], [value("y", ["n", 4], kind)])
    if (backend, tag) == ("onnx", "Bf16"):
        with pytest.raises(ModelError, match=r'bfloat16\. Use backend = "numpy"'):
            load_model(data, backend)
        return
    model = load_model(load_model(data, backend).save(tmp_path), backend)
    assert model.metadata.to_json()["input_dtype"] == {"Tch" if tag in ("Bf16", "U8") else "NdArray": tag}
    np.testing.assert_array_equal(model.forward([row]), np.array([row + row], dtype), strict=True)
    np.testing.assert_array_equal(
        model.act(row, [0, 1, 1, 0]), np.array([0, *row[::-1], 0], dtype), strict=True
    )


@pytest.mark.parametrize(
    ("batch", "stated"),
    [
        *((batch, stated) for batch in (["n"], [None], [1], []) for stated in ([1], [], None)),
        *(([4], stated) for stated in ([4], [], None)),
        (["n"], [32]),
    ],
)
def test_any_number_of_rows_runs_whatever_the_batch_axis(backend, batch, stated):
    metadata = None if stated is None else fields(input_shape=[*stated, 2], output_shape=[*stated, 3])
    model = load_model(linear(batch, "obs"), backend, metadata=metadata)
    np.testing.assert_array_equal(model.forward(ROWS), ROWS @ WEIGHTS)
    np.testing.assert_array_equal(model.act([1, 2]), np.float32([1, 4, 1]), strict=True)


def test_an_output_may_change_its_width_from_call_to_call(backend):
    nodes = [
        helper.make_node("Greater", ["x", "low"], ["above"]),
        helper.make_node("Squeeze", ["above"], ["kept"]),
        helper.make_node("Compress", ["x", "kept"], ["y"], axis=1),
    ]
    low = numpy_helper.from_array(np.float32([-1]), "low")
    model = load_model(serialise(nodes, [value("x", [1, 2])], [value("y", [1, "width"])], [low]), backend)
    assert [model.forward([row]).tolist() for row in ([3, 4], [-5, 6])] == [[[3, 4]], [[6]]]
    assert [model.act(np.float32(row)).tolist() for row in ([3, 4], [-5, 6])] == [[3, 4], [6]]


def test_a_graph_that_flattens_its_batch_away_runs_row_by_row(backend):
    node, shape = (
        helper.make_node("Reshape", ["x", "to"], ["y"]),
        numpy_helper.from_array(np.array([2]), "to"),
    )
    model = load_model(serialise([node], [value("x", ["n", 2])], [value("y", [2])], [shape]), backend)
    np.testing.assert_array_equal(model.forward(ROWS), ROWS)


def test_one_open_axis_is_the_observation_if_the_metadata_gives_it_a_length(backend):
    data = serialise([helper.make_node("Neg", ["x"], ["y"])], [value("x", ["k"])], [value("y", ["k"])])
    model = load_model(data, backend, metadata=fields(input_shape=[2], output_shape=[2]))
    np.testing.assert_array_equal(model.forward(ROWS), -ROWS)


def test_a_discrete_space_takes_the_best_allowed_logit(backend):
    model = load_model(linear(), backend, action_space=gym.Discrete(3, start=10))
    assert model.act([-1, -3]) == 10  # The logits are -1, -6, -2, so a mask that multiplied would pick 0.
    assert model.act([-1, -3], [0, 1, 1]) == 12
    with pytest.raises(ModelError, match="returns 3 numbers"):
        load_model(linear(), backend, action_space=gym.Discrete(4))


def test_a_continuous_space_casts_and_clips(backend):
    model = load_model(linear(), backend, action_space=gym.Box(-1, 2, (3,), np.float64))
    np.testing.assert_array_equal(model.act([0.5, -3]), np.array([0.5, -1, -1]), strict=True)
    np.testing.assert_array_equal(model.forward([[0.5, -3]]), [[0.5, -6, -3.5]])


@pytest.mark.parametrize("optional", [False, True])
def test_a_graph_with_a_mask_input_is_fed_the_mask(backend, optional):
    model = load_model(masked(optional), backend, action_space=gym.Discrete(3))
    np.testing.assert_array_equal(model.forward(ROWS), ROWS @ WEIGHTS)
    assert (model.act([2, 3]), model.act([2, 3], [True, False, True])) == (1, 0)
    decision = model.policy.decide({"": np.float32([[2, 3]])}, np.array([[True, False, True]]), None)
    np.testing.assert_array_equal(decision.output, [[2, -100, 1]])


@pytest.mark.parametrize("space", [None, gym.Discrete(3)])
@pytest.mark.parametrize(
    ("observation", "mask", "cause"),
    [
        ([1, 2, 3], None, "shape"),
        ([1, np.nan], None, "NaN"),
        ([1, 1e300], None, "float32 cannot"),
        ([1, 2], [1, 1], "length must be 3"),
        ([1, 2], [0, 0, 0], "allows nothing"),
    ],
)
def test_bad_arguments_are_refused(backend, space, observation, mask, cause):
    with pytest.raises(InputError, match=cause):
        load_model(linear(), backend, action_space=space).act(observation, mask)


def test_a_failed_inference_raises(backend):
    lookup = serialise(
        [helper.make_node("Gather", ["w", "x"], ["y"])],
        [value("x", ["n"], TensorProto.INT64)],
        [value("y", ["n", 3])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    model = load_model(lookup, backend)
    np.testing.assert_array_equal(model.act(1), WEIGHTS[1])
    with pytest.raises(ModelError, match="failed to run"):
        model.act(2)
    root = serialise([helper.make_node("Sqrt", ["x"], ["y"])], [value("x", ["n", 2])], [value("y", ["n", 2])])
    with pytest.raises(ModelError, match="NaN"):
        load_model(root, backend).act([1, -1])


def test_a_graph_with_an_unknown_dtype_is_refused(backend):
    inputs = [value("a", ["n", 2])]
    node = helper.make_node("Cast", ["a"], ["y"], to=TensorProto.UINT32)
    with pytest.raises(ModelError, match='"y" is uint32'):
        load_model(serialise([node], inputs[:1], [value("y", ["n", 2], TensorProto.UINT32)]), backend)


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (gym.Box(-1, 1, (5,)), 'need an input "input" of shape'),
        (gym.Dict({"a": gym.Box(-1, 1, (2,))}), 'need an input "input.a"'),
        (gym.Box(-1, 1, (2,)), "needs the outputs action"),
    ],
)
def test_spaces_that_disagree_with_the_graph_are_refused(backend, observation, cause):
    metadata = Metadata(
        input_dtype="float32",
        output_dtype="float32",
        input_shape=(1, 2),
        output_shape=(1, 3),
        meaning=Meaning(spaces=Spaces(observation, gym.Discrete(3)), head="gaussian"),
    )
    with pytest.raises(ModelError, match=cause):
        load_model(linear(), backend, metadata=metadata.to_json())
