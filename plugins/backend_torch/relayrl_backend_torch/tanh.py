"""onnxruntime's tanh, which is several times quicker than NumPy's or torch's, on NumPy's memory."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from relayrl_backend_torch.arrays import Floats
from relayrl_backend_torch.graph import Graph

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read once, on import.
import onnxruntime as ort

_SMALLEST = 2048  # Below this, calling the session costs more than it saves.


@functools.cache
def _session() -> Any:
    graph = Graph()
    graph.output("y", graph.node("Tanh", graph.input("x", np.float32, ())), np.float32, ())
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return ort.InferenceSession(graph.serialize(), options, providers=["CPUExecutionProvider"])


def bind_tanh(values: Floats) -> Callable[[], object]:
    """A function that replaces `values`, which must be contiguous, by their tanh each time it is called."""
    if values.size < _SMALLEST:
        return functools.partial(np.tanh, values, values)
    session, flat = _session(), values.reshape(-1)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, flat.shape, flat.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, flat.shape, flat.ctypes.data)

    def apply() -> Floats:
        session.run_with_iobinding(binding)
        return flat  # The binding holds only an address; this reference keeps the memory alive.

    return apply
