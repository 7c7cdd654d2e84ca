"""Limits how often a monitor records, since a quick run reports hundreds of times a second."""

import contextlib
import math
import time
from collections.abc import Mapping

from relayrl_core import Monitor


def reported_at(values: Mapping[str, float]) -> float:
    """In seconds since the epoch. After an outage, metrics arrive long after they were reported."""
    return getattr(values, "time", None) or time.time()


class Paced:
    """Passes on the first metrics, the last, and between them at most one set in `seconds`."""

    def __init__(self, monitor: Monitor, seconds: float) -> None:
        self._monitor, self._seconds = monitor, seconds
        self._passed_at = -math.inf
        self._held: tuple[str, int, Mapping[str, float]] | None = None

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        # The difference is negative when the clock has been set back.
        if 0 <= (when := reported_at(values)) - self._passed_at < self._seconds:
            self._held = (source, step, values)
        else:
            self._passed_at, self._held = when, None
            self._monitor.record(source, step, values)

    def close(self) -> None:
        with contextlib.closing(self._monitor):
            if self._held is not None:
                self._monitor.record(*self._held)
