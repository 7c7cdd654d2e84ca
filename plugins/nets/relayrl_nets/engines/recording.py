"""Calls a gradient step's function with recorded tensors, and keeps what it asked for."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from relayrl_nets.engines.minibatch import Numbers, Path, Steps, is_setting, map_columns
from relayrl_nets.tensors import nodes
from relayrl_nets.tensors.axes import ROW_DIMENSION, has_rows, node_shape
from relayrl_nets.tensors.gradients import gradients
from relayrl_nets.tensors.nodes import Node
from relayrl_nets.tensors.tensor import Kind, Recorded, as_recorded
from relayrl_nets.weights.adam import Adam, not_finite
from relayrl_nets.weights.parameters import Parameters
from relayrl_nets.weights.running import acting_through

_KINDS: dict[str, Kind] = {"b": "bool", "i": "long", "u": "long", "f": "float"}


@attrs.frozen(eq=False)
class Effect:
    phase: int
    numbers: list[Node]
    apply: Callable[..., bool | None]
    """Takes the numbers' values, after the flat gradient if there is one. Returns true to stop."""
    parameters: Parameters | None = None
    gradients: Mapping[str, Node] = attrs.field(factory=dict)


class Recording:
    """The inputs are `columns`, with the features that each takes in a table of them all, and `numbers`."""

    def __init__(self, function: Callable[..., Any], columns: Mapping[str, Any], numbers: Numbers) -> None:
        self.columns: dict[Node, slice] = {}
        self.numbers = {name: nodes.placeholder((1, 1)) for name, n in numbers.items() if not is_setting(n)}
        self.effects: list[Effect] = []
        self.features = 0
        self.shared: dict[object, Any] = {}
        self._phase = 0
        self._read: dict[Parameters, dict[tuple[str, int], Node]] = {}
        steps = Steps(**map_columns(self._column, columns))
        with acting_through(self):
            figures = function(steps, **{**numbers, **{n: Recorded(v, ()) for n, v in self.numbers.items()}})
        self.figures = {name: as_recorded(figure) for name, figure in (figures or {}).items()}

    def _column(self, _: Path, array: Any) -> Recorded:
        shape = (ROW_DIMENSION, *array.shape[1:])
        node, start = nodes.placeholder(node_shape(shape)), self.features
        self.features += math.prod(shape[1:])
        self.columns[node] = slice(start, self.features)
        return Recorded(node, shape, _KINDS[array.dtype.kind])

    def read(self, parameters: Parameters, name: str) -> Recorded:
        array = parameters[name]
        leaf = nodes.watching(array, node_shape(array.shape), self._phase)
        return Recorded(
            self._read.setdefault(parameters, {}).setdefault((name, self._phase), leaf), array.shape
        )

    def minimize(self, adam: Adam, loss: Recorded, rate: Any, rates: Mapping[str, Any]) -> None:
        names = {leaf: name for (name, _), leaf in self._read.get(adam.parameters, {}).items()}
        by_name: dict[str, Node] = {}
        for leaf, gradient in gradients(_single(loss), names).items():
            earlier = by_name.get(names[leaf])
            by_name[names[leaf]] = nodes.each("Add", earlier, gradient) if earlier else gradient
        if not by_name:
            raise ValueError("The loss depends on none of the optimiser's weights.")

        def apply(flat: Any, rate: float, *others: float) -> None:
            if not math.isfinite(adam.apply(flat, rate, dict(zip(rates, others, strict=True)))):
                raise not_finite()

        numbers = [_single(number) for number in (rate, *rates.values())]
        self.effects.append(Effect(self._phase, numbers, apply, adam.parameters, by_name))
        self.shared.clear()
        self._phase += 1

    def follow(self, targets: Parameters, source: Parameters, tau: Any) -> None:
        self.effects.append(Effect(self._phase, [_single(tau)], functools.partial(targets.follow, source)))
        self._phase += 1

    def stop_above(self, value: Any, limit: Any) -> None:
        self.effects.append(Effect(self._phase, [_single(value), _single(limit)], float.__gt__))


def _single(value: Any) -> Node:
    tensor = as_recorded(value)
    if has_rows(tensor.shape) or math.prod(tensor.shape) != 1:
        raise ValueError(f"A loss or a rate must be one number, but has the shape {list(tensor.shape)}.")
    return nodes.reshape(tensor.node, (1, 1))
