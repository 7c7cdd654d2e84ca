"""Calls a gradient step's function with recorded tensors, and keeps what it asked for."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relayrl_nets.arrays import aligned_zeros
from relayrl_nets.compiler import updates
from relayrl_nets.compiler.simplify import index_checks
from relayrl_nets.compiler.updates import Halt, Update
from relayrl_nets.engines.minibatch import Numbers, Path, Steps, describe, is_setting, map_columns
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.axes import ROW_DIMENSION, Unrecordable, has_rows, node_shape
from relayrl_nets.tensors.gradients import gradients
from relayrl_nets.tensors.nodes import ROWS, Node
from relayrl_nets.tensors.tensor import Kind, Recorded, as_recorded
from relayrl_nets.weights.adam import Adam
from relayrl_nets.weights.parameters import Parameters
from relayrl_nets.weights.running import acting_through

_KINDS: dict[str, Kind] = {"b": "bool", "i": "long", "u": "long", "f": "float"}


class Recording:
    """The function's distinct columns lie side by side in a table of `features`, each at one of `spans`.

    Before a step, `numbers` is to hold those that are no settings, and each of `optimizers` its two corrections.
    """

    def __init__(self, function: Callable[..., Any], columns: Mapping[str, Any], numbers: Numbers) -> None:
        widths = [math.prod(array.shape[1:]) for array in describe(columns)[1]]
        self.spans = [slice(*pair) for pair in itertools.pairwise(itertools.accumulate(widths, initial=0))]
        self.features = sum(widths)
        self.names = [name for name, number in numbers.items() if not is_setting(number)]
        self.numbers = aligned_zeros(len(self.names))
        self.optimizers: list[tuple[Adam, Any]] = []
        self.status = np.zeros(2, np.int64)
        """See `Halt`."""
        self.updates: list[Update] = []
        self.shared: dict[object, Any] = {}
        self._phase, self._losses = 0, list[Node]()
        self._read: dict[Parameters, dict[tuple[str, int], Node]] = {}

        table, spans = Node("Table", (), (self.features, ROWS)), iter(self.spans)
        steps = Steps(**map_columns(lambda path, array: _column(table, next(spans), path, array), columns))
        tensors = {name: Recorded(_watch(self.numbers, n), ()) for n, name in enumerate(self.names)}
        with acting_through(self):
            figures = function(steps, **{**numbers, **tensors})
        self.figures = {name: as_recorded(figure) for name, figure in (figures or {}).items()}

        # An index out of range halts the step before its phase moves any weight.
        wanted = [node for update in self.updates for node, _ in update.inputs]
        self.updates[:0] = [
            updates.halt_above(max(check.phase, 0), self.status, check, nodes.constant(0), Halt.BAD_INDEX)
            for check in index_checks(
                [*wanted, *self._losses, *(figure.node for figure in self.figures.values())]
            )
        ]

    def read(self, parameters: Parameters, name: str) -> Recorded:
        array = _on_host(parameters)[name]
        leaf = nodes.watching(array, node_shape(array.shape), self._phase)
        return Recorded(
            self._read.setdefault(parameters, {}).setdefault((name, self._phase), leaf), array.shape
        )

    def minimize(self, adam: Adam, loss: Recorded, rate: Any, rates: Mapping[str, Any]) -> None:
        names = {leaf: name for (name, _), leaf in self._read.get(adam.parameters, {}).items()}
        self._losses.append(_single(loss))
        by_name: dict[str, Node] = {}
        for leaf, gradient in gradients(_single(loss), names).items():
            earlier = by_name.get(names[leaf])
            by_name[names[leaf]] = nodes.each("Add", earlier, gradient) if earlier else gradient
        if not by_name:
            raise ValueError("The loss depends on none of the optimiser's weights.")

        spans, corrections = adam.parameters.spans, aligned_zeros(2)
        corrected = []
        for prefix, run in itertools.groupby(spans, lambda name: next(filter(name.startswith, rates), None)):
            own = [spans[name] for name in run]
            node = nodes.each(
                "Mul", _single(rate if prefix is None else rates[prefix]), _watch(corrections, 0)
            )
            corrected.append((node, slice(own[0].start, own[-1].stop)))
        placed = [(by_name[name], span) for name, span in spans.items() if name in by_name]
        self.optimizers.append((adam, corrections))
        self.updates.append(
            updates.adam(
                self._phase,
                self.status,
                adam.vectors,
                placed,
                corrected,
                _watch(corrections, 1),
                adam.max_norm,
            )
        )
        self.shared.clear()
        self._phase += 1

    def follow(self, targets: Parameters, source: Parameters, tau: Any) -> None:
        if len(_on_host(targets).values) != len(_on_host(source).values):
            raise ValueError("The targets have another size than the weights that they follow.")
        self.updates.append(
            updates.follow(self._phase, self.status, targets.values, source.values, _single(tau))
        )
        self._phase += 1

    def stop_above(self, value: Any, limit: Any) -> None:
        self.updates.append(
            updates.halt_above(self._phase, self.status, _single(value), _single(limit), Halt.ASKED)
        )


def _on_host(parameters: Parameters) -> Parameters:
    if not parameters.compute.tuned:
        raise Unrecordable("weights that are torch's")
    return parameters


def _column(table: Node, span: slice, path: Path, array: Any) -> Recorded:
    if array.dtype.kind not in _KINDS:
        raise Unrecordable(f"the column {path[0]} of {array.dtype}")
    shape = (ROW_DIMENSION, *array.shape[1:])
    return Recorded(nodes.cut(table, 0, span.start, span.stop), shape, _KINDS[array.dtype.kind])


def _watch(numbers: Any, index: int) -> Node:
    return nodes.watching(numbers[index : index + 1], (1, 1), nodes.UNWEIGHTED)


def _single(value: Any) -> Node:
    tensor = as_recorded(value)
    if has_rows(tensor.shape) or math.prod(tensor.shape) != 1:
        raise ValueError(f"A loss or a rate must be one number, but has the shape {list(tensor.shape)}.")
    return nodes.reshape(tensor.node, (1, 1))
