"""Builds an ONNX graph node by node, and opens one."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper

from relayrl_nets.arrays import Array

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read once, on import.
import onnxruntime as ort

OPSET, _IR_VERSION = 18, 9
FREE_AXIS = "candidates"
"""The name of the axis that has an entry for each candidate, and takes any number."""
_PRODUCER_VERSION = "2"
"""A file without one has a normaliser with a floor under its variance."""


def open_session(data: bytes, threads: int = 1) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Failures are exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.graph_optimization_level = (
        ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    )  # It fuses a layer's activation.
    return ort.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def make_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    producer = {"producer_name": "relayrl", "producer_version": _PRODUCER_VERSION}
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, **producer)


def _describe(name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


class Graph:
    """Values are known by their names. The shapes given leave out the batch axis, which is free."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        """Own copies of the initializers that change. `serialize` writes their present values."""
        self.has_candidates = False
        self._nodes: list[tuple[str, Sequence[str], str, Mapping[str, Any]]] = []
        self._constants: dict[str, Array] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._later: list[onnx.ValueInfoProto] = []
        self._renamed: dict[str, str] = {}
        self._embedded: dict[int, Sequence[onnx.NodeProto]] = {}
        """Nodes from elsewhere, by how many of our own come before them."""

    def options(self, count: int) -> list[int | str]:
        """The shape of a value that has a number for each of `count` options."""
        return [FREE_AXIS if self.has_candidates else count]

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        self._inputs.append(_describe(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int | str]) -> None:
        self._renamed[self.node("Identity", value) if value in self._renamed else value] = name
        self._outputs.append(_describe(name, dtype, shape))

    def later_output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int | str]) -> None:
        """One that is listed after all that `output` adds."""
        self.output(name, self.node("Identity", value), dtype, shape)
        self._later.append(self._outputs.pop())

    def weight(self, name: str, value: Array) -> str:
        self.weights[name] = np.array(value, np.float32, order="C")
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike) -> str:
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.array(value, dtype)
        return name

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind.lower()}{len(self._nodes)}"
        self._nodes.append((kind, inputs, name, attributes))
        return name

    def embed(self, model: onnx.ModelProto, prefix: str, inputs: Sequence[str]) -> str:
        """Adds another graph with `prefix` before its names, and returns the name of its first output.

        `inputs` are its first inputs. The caller adds the rest as weights.
        """
        inner = compose.add_prefix_graph(model.graph, prefix)
        for given, port in zip(inputs, inner.input, strict=False):
            self._nodes.append(("Identity", [given], port.name, {}))
        self._constants |= {tensor.name: numpy_helper.to_array(tensor) for tensor in inner.initializer}
        self._embedded[len(self._nodes)] = inner.node
        return self.node("Identity", inner.output[0].name)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", value, self.constant([-1, *shape], np.int64))

    def join(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self.node("Concat", *values, axis=1)

    def columns(self, value: str, span: slice, width: int) -> str:
        """Some columns of a value that has `width`."""
        if (span.start, span.stop) == (0, width):
            return value
        return self.node("Slice", value, *(self.constant([n], np.int64) for n in (span.start, span.stop, 1)))

    def clip(self, value: str, low: ArrayLike, high: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        lows, highs = np.unique(low), np.unique(high)
        if len(lows) == len(highs) == 1:
            return self.node("Clip", value, self.constant(lows[0], dtype), self.constant(highs[0], dtype))
        return self.node(
            "Min", self.node("Max", value, self.constant(low, dtype)), self.constant(high, dtype)
        )

    def serialize(self) -> bytes:
        """The model file. The graph's structure is fixed from the first call."""
        model = onnx.ModelProto()
        model.CopyFrom(self._structure)
        model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in self.weights.items())
        data: bytes = model.SerializeToString()
        return data

    @functools.cached_property
    def _structure(self) -> onnx.ModelProto:
        def final(*names: str) -> list[str]:
            return [self._renamed.get(name, name) for name in names]

        nodes: list[onnx.NodeProto] = []
        for index, (kind, inputs, output, attributes) in enumerate(self._nodes):
            nodes += self._embedded.get(index, ())
            nodes.append(helper.make_node(kind, final(*inputs), final(output), **attributes))
        constants = [numpy_helper.from_array(array, name) for name, array in self._constants.items()]
        return make_model(
            helper.make_graph(nodes, "policy", self._inputs, self._outputs + self._later, constants)
        )
