"""What the inference server tells its monitors."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from relayrl_core import ServedModel

_SECONDS_BETWEEN = 1.0


class Figures:
    """Counts run from the start. Rates, sizes and latencies cover the time since they were last shown."""

    def __init__(self, record: Callable[[int, Mapping[str, float | None]], None]) -> None:
        self._record = record
        self.refused = self._requests = self._rows = self._calls = 0
        self._latencies: list[float] = []
        self._shown = (time.monotonic(), 0, 0)

    def add(self, latencies: list[float], rows: int, calls: int) -> None:
        self._latencies += latencies
        self._requests += len(latencies)
        self._rows += rows
        self._calls += calls

    def show_when_due(self, model: ServedModel | None) -> None:
        if time.monotonic() >= self._shown[0] + _SECONDS_BETWEEN:
            self.show(model)

    def show(self, model: ServedModel | None) -> dict[str, float | None]:
        now, (then, rows, calls), latencies = time.monotonic(), self._shown, self._latencies
        self._shown, self._latencies = (now, self._rows, self._calls), []
        middle, tail = np.percentile(latencies, [50, 99]).tolist() if latencies else (None, None)
        values = {
            "requests": self._requests,
            "observations": self._rows,
            "model_calls": self._calls,
            "refused_frames": self.refused,
            "requests_per_second": len(latencies) / max(now - then, 1e-9),
            "batch_size": (self._rows - rows) / (self._calls - calls) if self._calls > calls else None,
            "latency_median_seconds": middle,
            "latency_p99_seconds": tail,
            "model_version": -1 if model is None else model.version,
        }
        self._record(self._requests, values)
        return values
