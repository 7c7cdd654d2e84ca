"""The `onnx` engine: it records a step once, differentiates it, and repeats it in onnxruntime."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from relayrl_nets.arrays import Floats
from relayrl_nets.engines.compiled import Compiled, Plan
from relayrl_nets.engines.minibatch import Figures, Minibatch, Numbers, count_rows, describe, is_setting
from relayrl_nets.engines.recording import Recording
from relayrl_nets.tensors.axes import Unrecordable, has_rows
from relayrl_nets.tensors.nodes import Node
from relayrl_nets.weights.compute import Compute


class _Table:
    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = columns
        self.kinds, self.arrays = describe(columns)
        lengths = set(map(len, self.arrays))
        self.rows = lengths.pop() if len(lengths) == 1 and 0 not in lengths else count_rows(columns)

    @functools.cached_property
    def values(self) -> Floats:
        """The columns side by side, from which rows are quick to pick."""
        flat = [array.reshape(self.rows, math.prod(array.shape[1:])) for array in self.arrays]
        return np.concatenate(flat, axis=1, dtype=np.float32, casting="unsafe")


class _Step:
    """A recording, ready to run with or without its figures."""

    def __init__(self, compute: Compute, recording: Recording, measured: bool) -> None:
        self._figures = recording.figures if measured else {}
        self._numbers = {name: np.zeros(1, np.float32) for name in recording.numbers}
        names = {node: name for name, node in recording.numbers.items()}
        placed, flats, size = [], [], 0
        for effect in recording.effects:
            flats.append(slice(size, size + len(effect.parameters.values)) if effect.parameters else None)
            if effect.parameters:
                spans = effect.parameters.spans
                placed += [
                    (g, slice(size + spans[n].start, size + spans[n].stop))
                    for n, g in effect.gradients.items()
                ]
                size += -(-len(effect.parameters.values) // 16) * 16
        numbers = [node for effect in recording.effects for node in effect.numbers]
        results = [node for node in numbers if node not in names and node.number is None]
        results += [figure.node for figure in self._figures.values()]
        memory = {node: self._numbers[name] for node, name in names.items()}
        self._compiled = compiled = Compiled(compute, recording.columns, memory, results, placed, size)

        def reader(node: Node) -> Callable[[Numbers], Any]:
            if node in names:
                return lambda given: float(given[names[node]])  # type: ignore[arg-type]
            if (number := node.number) is not None:
                return lambda _: number
            return lambda _: compiled.sums.item(compiled.places[node].start)

        self._effects = [
            (
                effect.phase,
                effect.apply,
                [compiled.sums[flat]] if flat else [],
                [*map(reader, effect.numbers)],
            )
            for effect, flat in zip(recording.effects, flats, strict=True)
        ]

    def run(self, table: _Table, rows: Any, numbers: Numbers) -> tuple[Plan, bool]:
        """Also returns whether the step stopped. It then still works out all its figures."""
        stopped = False
        if rows is None:
            (plan := self._compiled.plan(table.rows)).fill_each(table.arrays)
        else:
            values = table.values[rows] if isinstance(rows, slice) else table.values.take(rows, 0)
            (plan := self._compiled.plan(len(values))).fill(values)
        for name, memory in self._numbers.items():
            memory[0] = numbers[name]
        phases = [*plan.phases.items()]
        for phase, apply, flat, readers in self._effects:
            while phases and phases[0][0] <= phase:
                phases.pop(0)[1]()
            stopped = stopped or bool(apply(*flat, *[read(numbers) for read in readers]))
        for _, job in phases:
            job()
        return plan, stopped

    def figures(self, plan: Plan) -> dict[str, Any]:
        sums, places = self._compiled.sums, self._compiled.places
        figures: dict[str, Any] = {}
        for name, figure in self._figures.items():
            if has_rows(figure.shape):
                figures[name] = plan.rows_of(figure.node).reshape(-1, *figure.shape[1:])
            elif figure.shape:
                figures[name] = sums[places[figure.node]].reshape(figure.shape).copy()
            else:
                figures[name] = sums.item(places[figure.node].start)
        return figures


class OnnxEngine:
    def __init__(self, compute: Compute, function: Callable[..., Any]) -> None:
        self._compute, self._function = compute, function
        self._recordings: dict[object, Recording] = {}
        self._steps: dict[object, _Step] = {}

    def run(self, minibatches: Iterable[Minibatch], numbers: Numbers, figures: Figures) -> None:
        """Raises `Unrecordable` before it begins a step that does not fit the subset."""
        table = None
        for minibatch in minibatches:
            if table is None or minibatch.columns is not table.columns or minibatch.rows is None:
                table = _Table(minibatch.columns)
            given, rows = {**numbers, **minibatch.numbers}, minibatch.rows
            settings = tuple([(name, n if is_setting(n) else 0.5) for name, n in given.items()])
            if (step := self._steps.get(key := (table.kinds, settings, minibatch.measured))) is None:
                if key[:2] not in self._recordings:
                    self._recordings[key[:2]] = self._record(minibatch.columns, given)
                step = self._steps[key] = _Step(self._compute, self._recordings[key[:2]], minibatch.measured)
            plan, stopped = step.run(table, rows, given)
            figures.add(step.figures(plan))
            if stopped:
                break

    def _record(self, columns: Mapping[str, Any], numbers: Numbers) -> Recording:
        # A recording heeds torch.no_grad, and the caller may be within one.
        with getattr(sys.modules.get("torch"), "enable_grad", contextlib.nullcontext)():
            try:
                return Recording(self._function, columns, numbers)
            except Unrecordable:
                raise
            except Exception as cause:  # torch can either do it, or say best what is wrong with it.
                raise Unrecordable(f"a form of a method ({type(cause).__name__}: {cause})") from cause
