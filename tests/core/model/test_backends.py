"""What every ONNX backend owes its caller."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from relayrl_core import ModelError, Port, load_model, make_backend
from tests.core.model.graphs import WEIGHTS, linear, masked, serialise, value

pytestmark = pytest.mark.parametrize("backend", ["onnx", "numpy"])
EYE = np.eye(2, dtype=np.float32)


def test_ports_give_types_free_axes_and_optional_inputs(backend):
    session = make_backend(backend).open(masked(optional=True), None, {})
    assert set(session.inputs) == {Port("input", "float32", (None, 2)), Port("mask", "bool", (None, 3), True)}
    assert session.outputs == [Port("output", "float32", (None, 3))]


def test_a_session_sees_live_weights_change_and_old_results_do_not(backend):
    weights = 2 * WEIGHTS
    session = make_backend(backend).open(linear(), None, {"w": weights})
    (before,) = session.run(["output"], {"input": EYE})
    weights += 1
    np.testing.assert_array_equal(session.run(["output"], {"input": EYE})[0], 2 * WEIGHTS + 1)
    np.testing.assert_array_equal(before, 2 * WEIGHTS)


def test_a_result_that_is_a_weight_is_a_copy(backend):
    node, weights = helper.make_node("Identity", ["w"], ["y"]), WEIGHTS.copy()
    data = serialise(
        [node], [value("x", [2, 2])], [value("y", [2, 3])], [numpy_helper.from_array(WEIGHTS, "w")]
    )
    (result,) = make_backend(backend).open(data, None, {"w": weights}).run(["y"], {"x": EYE})
    weights += 1
    np.testing.assert_array_equal(result, WEIGHTS)


def test_threads_share_a_session(backend):
    model = load_model(linear(), backend)
    rows = np.arange(800).reshape(400, 2)
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(model.act, rows)), rows @ WEIGHTS)


def holding(tensor, place):
    """A linear model whose weights are `tensor`, kept in the given place."""
    nodes, initializers = [helper.make_node("MatMul", ["input", "w"], ["output"])], []
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    if place == "initializer":
        tensor.name = "w"
        initializers.append(tensor)
    elif place == "attribute":
        nodes.insert(0, constant)
    elif place == "subgraph":
        inner = helper.make_node("Identity", [tensor.name], ["chosen"])
        branch = helper.make_graph([inner], "branch", [], [value("chosen", [2, 3])], [tensor])
        nodes.insert(0, helper.make_node("If", ["yes"], ["w"], then_branch=branch, else_branch=branch))
        initializers.append(numpy_helper.from_array(np.array(True), "yes"))
    else:
        nodes.insert(0, helper.make_node("Weights", [], ["w"], domain="local"))
    data = serialise(nodes, [value("input", ["n", 2])], [value("output", ["n", 3])], initializers)
    model = onnx.load_model_from_string(data)
    if place == "function":
        model.functions.append(
            helper.make_function("local", "Weights", [], ["w"], [constant], model.opset_import)
        )
        model.opset_import.append(helper.make_opsetid("local", 1))
    return model.SerializeToString()


@pytest.mark.parametrize("place", ["initializer", "attribute", "subgraph", "function"])
@pytest.mark.parametrize("location", ["weights.bin", "{folder}/weights.bin", "../..{folder}/weights.bin"])
def test_external_data_is_read_only_from_the_folder_of_a_file(
    tmp_path, monkeypatch, backend, place, location
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.bin").write_bytes(WEIGHTS.tobytes())
    tensor = numpy_helper.from_array(WEIGHTS, "held")
    np.testing.assert_array_equal(load_model(holding(tensor, place), backend).forward(EYE), WEIGHTS)

    external_data_helper.set_external_data(tensor, location.format(folder=tmp_path))
    tensor.ClearField("raw_data")
    assert tensor.data_location == TensorProto.EXTERNAL
    (tmp_path / "model.onnx").write_bytes(holding(tensor, place))
    with pytest.raises(ModelError, match="with its weights inside"):
        load_model(holding(tensor, place), backend)
    with pytest.raises(ModelError, match="with its weights inside"):  # As a model from the network is opened.
        make_backend(backend).open(holding(tensor, place), None, {})
    if location.startswith(".."):
        with pytest.raises(ModelError, match="outside its folder"):
            load_model("model.onnx", backend)
        return
    saved = load_model("model.onnx", backend).save("bundle")
    (tmp_path / "weights.bin").write_bytes(b"short")
    np.testing.assert_array_equal(load_model(saved, backend).forward(EYE), WEIGHTS)
    with pytest.raises(ModelError, match=r"too short|not a whole"):
        load_model("model.onnx", backend)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelError, match="Copy that file into the same folder"):
        load_model("model.onnx", backend)
