"""Arrays that a session reads and writes in place, which saves it most of the cost of a small call."""

import functools
import math
from collections.abc import Callable

import numpy as np

from relayrl_core.data.arrays import Array, Columns, all_finite
from relayrl_core.model.runner import Runner

_MOST_SHAPES = 4  # A server sees every number of rows, and must not keep arrays for each.


def _finite_check(buffer: Array) -> Callable[[], bool]:
    """`all_finite` of what the contiguous `buffer` then holds, but false too if its sum overflows."""
    if buffer.size > 32:
        return functools.partial(all_finite, buffer)
    values = buffer.ravel().tolist
    return lambda: math.isfinite(sum(values()))


class Buffers:
    """For one thread at a time. They take their shapes from a first run, on `observations`."""

    def __init__(self, runner: Runner, outputs: list[str], observations: Columns) -> None:
        self.inputs = {path: observations[path].astype(dtype, order="C") for path, _, dtype in runner.feeds}
        self.results = [np.array(result, order="C") for result in runner.run(outputs, self.inputs)]
        self.run: Callable[[], object] = runner.session.bind(  # type: ignore[attr-defined]
            {name: self.inputs[path] for path, name, _ in runner.feeds},
            dict(zip(outputs, self.results, strict=True)),
        )
        self.input_is_finite = _finite_check(next(iter(self.inputs.values())))
        self.output_is_finite = _finite_check(self.results[0])


class BufferPool:
    """A session's idle buffers. There are as many as calls were ever under way at once, not one per actor."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._binds = runner, hasattr(runner.session, "bind")
        self._idle: dict[tuple[object, ...], list[Buffers]] = {}

    def idle(self, outputs: list[str], rows: int) -> list[Buffers] | None:
        """The list to pop from and append to, or None if such a call is not to be bound."""
        if (idle := self._idle.get(shape := (rows, *outputs))) is not None:
            return idle
        binds = self._binds and len(self._idle) < _MOST_SHAPES and self._runner.takes(rows)
        return self._idle.setdefault(shape, []) if binds else None
