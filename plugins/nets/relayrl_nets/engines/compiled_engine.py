"""The `compiled` engine: it records a step once, differentiates it, and repeats it as machine code."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array, aligned_zeros
from relayrl_nets.compiler.program import Program
from relayrl_nets.compiler.threads import Threads, threads_of
from relayrl_nets.compiler.updates import Halt
from relayrl_nets.engines.minibatch import Figures, FixedColumns, Minibatch, Numbers, count_rows, describe
from relayrl_nets.engines.recording import Recording
from relayrl_nets.tensors.axes import Unrecordable, has_rows
from relayrl_nets.weights.adam import not_finite
from relayrl_nets.weights.compute import Compute

_SETTINGS = {id(setting): str(setting) for setting in (None, True, False)}
"""By identity, since 1.0 equals True."""


class _Step:
    """A recording with its program."""

    def __init__(self, threads: Threads, recording: Recording) -> None:
        self._recording, figures = recording, recording.figures
        self._with_rows = {name: each.shape[1:] for name, each in figures.items() if has_rows(each.shape)}
        self._arrays = {
            name: np.zeros(each.shape, np.float32)
            for name, each in figures.items()
            if each.shape and not has_rows(each.shape)
        }
        self._names = [name for name, each in figures.items() if not each.shape]
        self._numbers = aligned_zeros(len(self._names))
        placed = [(figures[name].node, self._numbers[n : n + 1]) for n, name in enumerate(self._names)]
        placed += [(figures[name].node, array) for name, array in self._arrays.items()]
        outputs = [figures[name].node for name in self._with_rows]
        self._program = Program(threads, recording.features, outputs, placed, recording.updates)
        self._views: list[Array] = []
        self._rows, self.lock = 0, threading.Lock()
        self.filled_from: Callable[[], object] = object
        """A weak reference to what the table holds."""
        # Through a memoryview, Python reads and writes a single number several times as quickly as NumPy does.
        self._status, self._given = recording.status.data, recording.numbers.data
        self._given_names = list(enumerate(recording.names))
        self._optimizers = [(adam, corrections.data) for adam, corrections in recording.optimizers]

    def fill(self, arrays: Sequence[Array], rows: int) -> None:
        """Copies the columns into the table, as float32."""
        if rows != self._rows:
            self._program.reserve(rows, 1)
            self._rows, table = rows, self._program.table[:rows]
            spans = zip(self._recording.spans, arrays, strict=True)
            self._views = [table[:, span].reshape(array.shape) for span, array in spans]
        with np.errstate(over="ignore"):  # The optimiser reports an overflow as an error.
            for view, array in zip(self._views, arrays, strict=True):
                view[...] = array

    def run(self, picked: Any, numbers: Numbers) -> bool:
        """Returns whether the step was asked to stop. It has then still worked out all its figures."""
        run, status, given = self._program.prepare(self._rows, picked), self._status, self._given
        for index, name in self._given_names:
            given[index] = numbers[name]  # type: ignore[assignment]
        for adam, corrections in self._optimizers:
            adam.steps += 1
            corrections[0], corrections[1] = adam.corrections(adam.steps)
        status[0] = status[1] = 0
        run()
        if not status[0]:
            return False
        for adam, _ in self._optimizers[status[1] :]:
            adam.steps -= 1
        if status[0] == Halt.NOT_FINITE:
            raise not_finite()
        if status[0] == Halt.BAD_INDEX:
            raise IndexError(
                "The loss gives gather an index that is out of range, so the step was not taken."
            )
        return True

    def report(self, figures: Figures) -> None:
        figures.numbers.append((self._names, self._numbers.tolist(), 1))
        for name, array in self._arrays.items():
            figures.arrays[name] = array.copy()
        for index, (name, shape) in enumerate(self._with_rows.items()):
            figures.arrays[name] = (
                self._program.outputs[index][: self._program.rows].reshape(-1, *shape).copy()
            )


class _Upload:
    """Some columns, with the steps that suit their kinds, by their settings."""

    def __init__(self, columns: Mapping[str, Any], steps: dict[object, dict[object, _Step]]) -> None:
        self.columns = columns
        kinds, self.arrays = describe(columns)
        self.rows, self.steps = count_rows(self.arrays), steps.setdefault(kinds, {})


class CompiledEngine:
    def __init__(self, compute: Compute, function: Callable[..., Any]) -> None:
        self._threads, self._function = threads_of(compute), function
        self._steps: dict[object, dict[object, _Step]] = {}
        self._kept: _Upload | None = None

    def run(self, minibatches: Iterable[Minibatch], numbers: Numbers, figures: Figures) -> None:
        """Raises `Unrecordable` before it begins a step that does not fit the subset."""
        upload = self._kept
        for minibatch in minibatches:
            if upload is None or minibatch.columns is not upload.columns or minibatch.rows is None:
                upload = _Upload(minibatch.columns, self._steps)
                self._kept = upload if isinstance(upload.columns, FixedColumns) else None
            given = {**numbers, **minibatch.numbers}
            settings = (*given, *map(_SETTINGS.get, map(id, given.values())))
            if (step := upload.steps.get(settings)) is None:
                try:
                    recording = record(self._function, upload.columns, given)
                except Unrecordable as cause:
                    cause.minibatch = minibatch
                    raise
                step = upload.steps[settings] = _Step(self._threads, recording)
            with step.lock:
                if step.filled_from() is not upload:
                    step.fill(upload.arrays, upload.rows)
                    step.filled_from = weakref.ref(upload)
                stopped = step.run(minibatch.rows, given)
                if minibatch.measured:
                    step.report(figures)
            if stopped:
                break


def record(function: Callable[..., Any], columns: Mapping[str, Any], numbers: Numbers) -> Recording:
    # A recording heeds torch.no_grad, and the caller may be within one.
    with getattr(sys.modules.get("torch"), "enable_grad", contextlib.nullcontext)():
        try:
            return Recording(function, columns, numbers)
        except Unrecordable:
            raise
        except Exception as cause:  # torch can either do it, or say best what is wrong with it.
            raise Unrecordable(f"a form of a method ({type(cause).__name__}: {cause})") from cause
