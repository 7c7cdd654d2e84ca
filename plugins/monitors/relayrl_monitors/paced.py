"""Holds a monitor to a pace, since a quick run reports hundreds of times a second."""

import contextlib
import time
from collections.abc import Mapping

from relayrl_core import Monitor


class Paced:
    """Passes on the first figures, the last, and between them at most one set in `seconds`."""

    def __init__(self, monitor: Monitor, seconds: float) -> None:
        self._monitor, self._seconds = monitor, seconds
        self._due = time.monotonic()
        self._held: tuple[str, int, Mapping[str, float]] | None = None

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        if (now := time.monotonic()) < self._due:
            self._held = (source, step, values)
        else:
            self._due, self._held = now + self._seconds, None
            self._monitor.record(source, step, values)

    def close(self) -> None:
        with contextlib.closing(self._monitor):
            if self._held is not None:
                self._monitor.record(*self._held)
