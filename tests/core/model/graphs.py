"""Small ONNX models and bundles, built as a Rust user's exporter would."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.array([[1, 0, -1], [0, 2, 1]], np.float32)
"""Sends (a, b) to (a, 2b, b - a)."""


def value(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def serialise(nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, list(initializers))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()


def linear(batch=("n",), name="input", weights=WEIGHTS):
    return serialise(
        [helper.make_node("MatMul", [name, "w"], ["output"])],
        [value(name, [*batch, weights.shape[0]])],
        [value("output", [*batch, weights.shape[1]])],
        [numpy_helper.from_array(weights, "w")],
    )


def masked(optional):
    """Masks its own logits with -100."""
    constants = {"w": WEIGHTS, "low": np.float32(-100)} | (
        {"mask": np.ones((1, 3), bool)} if optional else {}
    )
    return serialise(
        [
            helper.make_node("MatMul", ["input", "w"], ["logits"]),
            helper.make_node("Where", ["mask", "logits", "low"], ["output"]),
        ],
        [value("mask", ["m", 3], TensorProto.BOOL), value("input", ["n", 2])],
        [value("output", ["n", 3])],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )


def fields(**changes):
    return {
        "model_file": "policy.onnx",
        "model_type": "onnx",
        "input_dtype": {"NdArray": "F32"},
        "output_dtype": {"NdArray": "F32"},
        "input_shape": [1, 2],
        "output_shape": [1, 3],
        "default_device": "Cpu",
    } | changes


def write_bundle(folder, data=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "policy.onnx").write_bytes(linear() if data is None else data)
    (folder / "metadata.json").write_text(json.dumps(fields(**changes)))
    return folder
