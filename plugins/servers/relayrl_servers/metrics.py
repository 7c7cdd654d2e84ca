"""The inference server's metrics."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from relayrl_core import ServedModel

_SECONDS_BETWEEN_REPORTS = 1.0


class Metrics:
    """Counts run from the start. Rates, sizes and latencies cover the time since the last report."""

    def __init__(self, record: Callable[[int, Mapping[str, float | None]], None]) -> None:
        self._record = record
        self.refused = self._requests = self._rows = self._calls = 0
        self._latencies: list[float] = []
        self._last_report = (time.monotonic(), 0, 0)

    def add(self, latencies: list[float], rows: int, calls: int) -> None:
        self._latencies += latencies
        self._requests += len(latencies)
        self._rows += rows
        self._calls += calls

    def report_when_due(self, model: ServedModel | None) -> None:
        if time.monotonic() >= self._last_report[0] + _SECONDS_BETWEEN_REPORTS:
            self.report(model)

    def report(self, model: ServedModel | None) -> dict[str, float | None]:
        now, (then, rows, calls), latencies = time.monotonic(), self._last_report, self._latencies
        self._last_report, self._latencies = (now, self._rows, self._calls), []
        median, p99 = np.percentile(latencies, [50, 99]).tolist() if latencies else (None, None)
        values = {
            "requests": self._requests,
            "observations": self._rows,
            "model_calls": self._calls,
            "refused_frames": self.refused,
            "requests_per_second": len(latencies) / max(now - then, 1e-9),
            "batch_size": (self._rows - rows) / (self._calls - calls) if self._calls > calls else None,
            "latency_median_seconds": median,
            "latency_p99_seconds": p99,
            "model_version": -1 if model is None else model.version,
        }
        self._record(self._requests, values)
        return values
