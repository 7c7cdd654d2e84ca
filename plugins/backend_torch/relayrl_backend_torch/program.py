"""Runs what symbols have recorded in onnxruntime, from and into NumPy's own memory.

An operation then costs a fraction of a NumPy call, and the interpreter lock is free throughout.
"""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from relayrl_backend_torch.arrays import Floats
from relayrl_backend_torch.graph import make_model
from relayrl_backend_torch.symbols import ROWS, Symbol

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read once, on import.
import onnxruntime as ort


def open_session(data: bytes, threads: int = 1) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4  # Failures are exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return ort.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def placeholder(shape: tuple[int, ...]) -> Symbol:
    """A symbol whose array is given to `Program.bind`. It gains leading axes of 1, up to two."""
    height, width = (1,) * (2 - len(shape)) + shape
    return Symbol("Input", (), (height, width))


def _ordered(results: Sequence[Symbol]) -> list[Symbol]:
    """All that `results` need, each after its operands."""
    done: dict[Symbol, None] = {}
    waiting = list(results)
    while waiting:
        if missing := [operand for operand in waiting[-1]._operands if operand not in done]:
            waiting += missing
        else:
            done[waiting.pop()] = None
    return list(done)


class Program:
    """Works out `results`, for any number of rows."""

    def __init__(self, results: Sequence[Symbol], threads: int) -> None:
        # An output of a graph must be that of a node, and of no other output.
        self._results = [
            result if result._operands and result not in results[:index] else result + 0.0
            for index, result in enumerate(results)
        ]
        self._names = names = {symbol: f"v{n}" for n, symbol in enumerate(_ordered(self._results))}
        self._inputs = [symbol for symbol in names if symbol._operator == "Input"]
        constants = [
            numpy_helper.from_array(symbol._attributes["array"], name)
            for symbol, name in names.items()
            if symbol._operator == "Constant"
        ]
        nodes = [
            helper.make_node(s._operator, [names[o] for o in s._operands], [name], **s._attributes)
            for s, name in names.items()
            if s._operands
        ]
        inputs, outputs = (list(map(self._describe, each)) for each in (self._inputs, self._results))
        model = make_model(helper.make_graph(nodes, "kernel", inputs, outputs, constants))
        self._session = open_session(model.SerializeToString(), threads)

    def _describe(self, symbol: Symbol) -> onnx.ValueInfoProto:
        shape = ["rows" if length == ROWS else length for length in symbol.shape]
        return helper.make_tensor_value_info(self._names[symbol], onnx.TensorProto.FLOAT, shape)

    def bind(self, given: Mapping[Symbol, Floats], targets: Sequence[Floats]) -> Callable[[], None]:
        """A function that reads these very arrays, and writes each result to its contiguous target."""
        binding: Any = self._session.io_binding()
        binding.arrays = (given, targets)  # It uses their memory but does not keep them alive.
        for symbol in self._inputs:
            array = given[symbol] if symbol in given else symbol._attributes["array"]
            binding.bind_input(self._names[symbol], "cpu", 0, np.float32, array.shape, array.ctypes.data)
        for symbol, array in zip(self._results, targets, strict=True):
            binding.bind_output(self._names[symbol], "cpu", 0, np.float32, array.shape, array.ctypes.data)
        return functools.partial(self._session.run_with_iobinding, binding)
