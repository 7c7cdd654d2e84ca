"""Runs recorded nodes in onnxruntime, from and into NumPy's own memory.

An operation then costs a fraction of a NumPy call, and the interpreter lock is free throughout.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from relayrl_nets.arrays import Floats
from relayrl_nets.graph import make_model, open_session
from relayrl_nets.tensors.nodes import ROWS, Node, Shape

_FLOAT, _BOOL, _INT = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL, onnx.TensorProto.INT64
# The types that operators take, by the operand's place, and give, where these are not float.
_TAKES = {("Where", 0): _BOOL, ("Not", 0): _BOOL, ("GatherElements", 1): _INT, ("ScatterElements", 1): _INT}
_GIVES = dict.fromkeys(("Less", "LessOrEqual", "Equal", "Not"), _BOOL) | dict.fromkeys(
    ("ArgMax", "ArgMin"), _INT
)


class _Lowering:
    """Writes nodes as ONNX. A value is cast only where another type is asked for."""

    def __init__(self, given: Callable[[Node], bool]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: dict[tuple[Node, Shape], str] = {}
        self._given: Callable[[Node], bool] = lambda node: node.operator == "Input" or given(node)
        self._values: dict[Node, tuple[str, int]] = {}
        self._written: dict[str, str] = {}

    def value(self, node: Node, dtype: int = _FLOAT) -> str:
        name, own = self.lower(node)
        return name if own == dtype else self.add("Cast", name, to=dtype)

    def lower(self, node: Node) -> tuple[str, int]:
        if node not in self._values:
            self._values[node] = self._lower(node)
        return self._values[node]

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """The same operation on the same inputs is written once."""
        if (key := repr((operator, inputs, attributes))) not in self._written:
            self._written[key] = name = f"v{len(self.nodes)}"
            outputs = [f"{name}.values", name] if operator == "TopK" else [name]
            self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return self._written[key]

    def constant(self, value: ArrayLike, dtype: Any = np.int64) -> str:
        array = np.array(value, dtype)
        if (key := repr((array.shape, array.dtype, array.tobytes()))) not in self._written:
            self._written[key] = name = f"c{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, name))
        return self._written[key]

    def _lower(self, node: Node) -> tuple[str, int]:
        operator, operands, attributes = node.operator, node.operands, node.attributes
        # An input in another shape is the same memory, bound again.
        source = operands[0] if operator == "Reshape" and not self._given(node) else node
        if self._given(source):
            return self.inputs.setdefault((source, node.shape), f"i{len(self.inputs)}"), _FLOAT
        if operator == "Constant":
            return self.constant(attributes["array"], np.float32), _FLOAT
        if operator == "Detach":
            return self.lower(operands[0])
        if operator == "Truncate":
            return self.value(operands[0], _INT), _INT
        if operator == "Gemm":
            flips = [side.operator == "Transpose" and not self._given(side) for side in operands[:2]]
            sides = [side.operands[0] if flip else side for side, flip in zip(operands, flips, strict=False)]
            names = map(self.value, [*sides, *operands[2:]])
            return self.add("Gemm", *names, transA=int(flips[0]), transB=int(flips[1])), _FLOAT
        if operator == "Clip":
            return self._clip(*operands), _FLOAT
        inputs = [self.value(each, _TAKES.get((operator, n), _FLOAT)) for n, each in enumerate(operands)]
        if operator == "TopK":
            return self.add(
                "TopK", *inputs, self.constant([node.shape[attributes["axis"]]]), **attributes
            ), _INT
        if operator == "Square":
            return self.add("Mul", *inputs, *inputs), _FLOAT
        if operator == "Reshape":
            return self.add("Reshape", *inputs, self.constant(node.shape)), _FLOAT
        if operator == "Slice":
            bounds = (self.constant([attributes[key]]) for key in ("start", "stop", "axis"))
            return self.add("Slice", *inputs, *bounds), _FLOAT
        if operator == "ReduceSum" and attributes["axes"] == [0] and len(node.shape) == 2:
            # A product with ones runs along the rows, as the memory does.
            ones = self.constant(np.ones((1, operands[0].shape[0])), np.float32)
            return self.add("Gemm", ones, *inputs), _FLOAT
        if operator.startswith("Reduce"):
            return self.add(operator, *inputs, self.constant(attributes["axes"])), _FLOAT
        return self.add(operator, *inputs, **attributes), _GIVES.get(operator, _FLOAT)

    def _clip(self, x: Node, low: Node, high: Node) -> str:
        if low.number is None or high.number is None:
            return self.add("Min", self.add("Max", self.value(x), self.value(low)), self.value(high))
        return self.add(
            "Clip", self.value(x), *(self.constant(b, np.float32) for b in (low.number, high.number))
        )


def _describe(name: str, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _FLOAT, ["rows" if n == ROWS else n for n in shape])


class Program:
    """Works out `results` for any number of rows, from the inputs and the nodes that are `given`."""

    def __init__(self, results: Sequence[Node], given: Callable[[Node], bool], threads: int) -> None:
        lowering = _Lowering(given)
        self._outputs: dict[str, Shape] = {}
        for result in results:
            while result.operator == "Reshape" and not given(result):
                result = result.operands[0]
            name = lowering.value(result)
            # An output of a graph must be that of a node, and of no other output.
            while name in self._outputs or not name.startswith("v"):
                name = lowering.add("Identity", name)
            self._outputs[name] = result.shape
        self._inputs = lowering.inputs
        inputs = [_describe(name, shape) for (_, shape), name in self._inputs.items()]
        outputs = [_describe(*output) for output in self._outputs.items()]
        graph = helper.make_graph(lowering.nodes, "step", inputs, outputs, lowering.constants)
        self._session = open_session(make_model(graph).SerializeToString(), threads)

    def bind(
        self, rows: int, memory: Callable[[Node], Floats], targets: Sequence[Floats]
    ) -> Callable[[], None]:
        """A function that reads each input's `memory`, and writes each result to its contiguous target."""
        binding: Any = self._session.io_binding()
        binding.arrays = [*targets]  # It uses their memory but does not keep them alive.

        def place(shape: Shape, array: Floats) -> tuple[Any, ...]:
            return "cpu", 0, np.float32, [rows if n == ROWS else n for n in shape], array.ctypes.data

        for (node, shape), name in self._inputs.items():
            binding.arrays.append(
                array := node.attributes["array"] if "array" in node.attributes else memory(node)
            )
            binding.bind_input(name, *place(shape, array))
        for (name, shape), array in zip(self._outputs.items(), targets, strict=True):
            binding.bind_output(name, *place(shape, array))
        return functools.partial(self._session.run_with_iobinding, binding)
