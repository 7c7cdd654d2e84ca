"""Exports a torch function once, with its weights as inputs, and checks the graph against it."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor

from relayrl_nets.graph import OPSET, Graph, open_session

Function = Callable[[Sequence[Tensor], Mapping[str, Tensor]], Tensor]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns, logs and prints even when all is well. Its failures are exceptions."""
    before = logging.root.manager.disable
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        logging.disable(logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(before)


def trace(function: Function, leaves: Sequence[Tensor], weights: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Weights are inputs, under their own names, so the exporter can neither fold nor rename them."""

    class Traced(torch.nn.Module):
        def forward(self, observed: list[Tensor], values: list[Tensor]) -> Tensor:
            return function(observed, dict(zip(weights, values, strict=True)))

    with _quiet():
        program = torch.onnx.export(
            Traced().eval(),
            (list(leaves), list(weights.values())),
            input_names=[*(f"leaf.{index}" for index in range(len(leaves))), *weights],
            dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} for _ in leaves], [{} for _ in weights]),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    return model


def check_trace(
    model: onnx.ModelProto, function: Function, leaves: Sequence[Tensor], weights: Mapping[str, Tensor]
) -> None:
    """Raises `ValueError` unless the graph gives the function's outputs, for all rows and for one alone."""
    with torch.no_grad():
        expected = function(leaves, weights).numpy()
    if not np.isfinite(expected).all():
        raise ValueError("it returns a NaN or an infinity for observations within the space")
    graph, arrays = Graph(), {f"input{index}": leaf.numpy() for index, leaf in enumerate(leaves)}
    inputs = [graph.input(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
    for key, weight in weights.items():
        graph.weight(f"traced.{key}", weight.numpy())
    graph.output("output", graph.embed(model, "traced.", inputs), np.float32, expected.shape[1:])
    session = open_session(graph.serialize())
    for rows in (len(expected), 1):
        (found,) = session.run(None, {name: array[:rows] for name, array in arrays.items()})
        margin = 1e-3 * np.abs(expected).max() + 1e-6
        if found.shape != expected[:rows].shape or not np.allclose(found, expected[:rows], 0, margin):
            raise ValueError(
                f"for a batch of {rows}, the graph's outputs are not the module's; "
                "it may draw random numbers, keep state or mix rows"
            )
