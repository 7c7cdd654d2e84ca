"""Runs a gradient that is written out on symbols, with the `onnx` engine's programs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array, Floats
from relayrl_nets.engines.compiled import Compiled
from relayrl_nets.engines.minibatch import is_setting
from relayrl_nets.explicit.symbols import Symbol
from relayrl_nets.tensors.nodes import ROWS, Node, placeholder
from relayrl_nets.weights.parameters import Parameters

Function = Callable[..., tuple[Sequence[Symbol], Mapping[str, Symbol]]]


class Kernel:
    """Calls a function once, with symbols, and from then on repeats what it recorded.

    An array [features, rows] or [rows] becomes a symbol [features, rows], and a number one [1, 1].
    None and booleans stay, so the function may branch on them. It returns a list of *terms*, each
    [features, rows], and a dict of gradients by parameter name, each summed over the rows. No row
    may depend on another. A second function gets the same arguments, and sets other gradients.
    """

    def __init__(self, parameters: Parameters, function: Function, other: Function | None = None) -> None:
        self._parameters, self._functions = parameters, [function, other] if other else [function]
        self._recorded: dict[tuple[Any, ...], Callable[..., Floats]] = {}

    def __call__(self, *arguments: Array | float | bool | None) -> Floats:
        """Sets those gradients, and returns the terms' features one after another, [features, rows]."""
        matrices = [np.atleast_2d(a) for a in arguments if np.ndim(a)]  # type: ignore[arg-type]
        if len(counts := {matrix.shape[1] for matrix in matrices}) != 1 or not min(counts):
            raise ValueError(f"A kernel's arrays must all have one number of rows, above 0, not {counts}.")
        heights = (len(matrix) for matrix in matrices)
        kinds = tuple(
            a if is_setting(a) else (next(heights), ROWS) if np.ndim(a) else (1, 1)  # type: ignore[arg-type]
            for a in arguments
        )
        if kinds not in self._recorded:
            self._recorded[kinds] = self._record(kinds)
        numbers = [a for a, kind in zip(arguments, kinds, strict=True) if kind == (1, 1)]
        return self._recorded[kinds](np.concatenate(matrices).T, numbers)

    def _record(self, kinds: tuple[Any, ...]) -> Callable[..., Floats]:
        given = [Symbol(placeholder(kind)) if isinstance(kind, tuple) else kind for kind in kinds]
        inputs, stop = [each.node for each in given if isinstance(each, Symbol)], 0
        columns = {node: slice(stop, stop := stop + node.shape[0]) for node in inputs if ROWS in node.shape}
        numbers = {node: np.zeros(1, np.float32) for node in inputs if node not in columns}
        parameters, terms, placed = self._parameters, list[Node](), []
        for function in self._functions:
            results, gradients = function(*given)
            self._check(results, gradients)
            terms += [term.node for term in results]
            placed += [(gradient.node, parameters.spans[name]) for name, gradient in gradients.items()]
        compiled = Compiled(parameters.compute, columns, numbers, terms, placed, len(parameters.values))

        def run(table: Array, values: Sequence[float]) -> Floats:
            plan = compiled.plan(len(table))
            plan.fill(table)
            for memory, value in zip(numbers.values(), values, strict=True):
                memory[0] = value
            for job in plan.phases.values():
                job()
            for _, span in placed:
                parameters.gradients[span] = compiled.sums[span]
            return np.concatenate(
                [np.empty((0, len(table)), np.float32), *(plan.rows_of(t).T for t in terms)]
            )

        return run

    def _check(self, terms: Sequence[Symbol], gradients: Mapping[str, Symbol]) -> None:
        if wrong := [term.shape for term in terms if term.shape[1] != ROWS]:
            raise ValueError(f"A kernel's term must have an entry per row, but one is {wrong[0]}.")
        for name, gradient in gradients.items():
            if gradient.shape != (wanted := Symbol.watching(self._parameters[name]).shape):
                raise ValueError(f'The gradient of "{name}" is {gradient.shape}, but must be {wanted}.')
