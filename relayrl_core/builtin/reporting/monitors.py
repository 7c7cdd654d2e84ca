"""Passes metrics to all the monitors of a config. Each works on its own thread, so none holds up the work."""

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Mapping

from relayrl_core import Choice, Config, Context, InputError, Monitor, ThrottledLog

_log = logging.getLogger("relayrl")
_MOST_WAITING = 10_000
"""The most reports that wait for one monitor. Then every second report is dropped, so the curve has no gap."""
_START_SECONDS = 1.0
"""How long the work waits for its monitors to start. Slower ones catch up."""
_LONGEST_PAUSE = 5.0
"""The most seconds between tries to start a monitor."""
_PATIENCE_SECONDS, _PATIENCE_TO_START = 10.0, 30.0
"""How long the end of the work waits for a monitor that gets no further."""


class _TimedMetrics(dict[str, float]):
    """Metrics with the `time` of their report, in seconds since the epoch, for a monitor that gets them late."""

    def __init__(self, values: Mapping[str, float | None]) -> None:
        super().__init__({name: float(value) for name, value in values.items() if value is not None})
        self.time = time.time()


class _Member:
    """Builds, feeds and closes one monitor."""

    def __init__(self, choice: Choice, context: Context, source: str) -> None:
        self._choice, self._context, self._source = choice, context, source
        self._waiting: collections.deque[tuple[int, _TimedMetrics]] = collections.deque()
        self._changed, self._closing = threading.Condition(), threading.Event()
        self.tried = threading.Event()
        self._log_failure, self._progressed = ThrottledLog(), time.monotonic()
        self._monitor: Monitor | None = None
        # A profiler samples the thread that builds it, until that thread closes it.
        self._is_profiler = getattr(choice.config, "samples_working_thread", False)
        if self._is_profiler:
            self._try_building()
        self._thread = threading.Thread(target=self._work, name=f"relayrl-{choice.name}", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            self._log_failure('The monitor "%s" failed, and the work goes on: %s', self._choice.name, cause)

    def _try_building(self) -> bool:
        """Returns false if another try is worthwhile: a port may become free, and a server may come back."""
        settled = False
        with self._guard():
            try:
                self._monitor, settled = self._choice.build(self._context), True
            except InputError:
                settled = True
                raise
        self.tried.set()
        return settled

    def _work(self) -> None:
        pause, is_last_try = 0.1, False
        while not (self._is_profiler or self._try_building() or is_last_try):
            is_last_try = self._closing.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        while (report := self._next()) is not None:
            if self._monitor is not None:
                with self._guard():
                    self._monitor.record(self._source, *report)
                    self._progressed = time.monotonic()
        if not self._is_profiler:
            self._close_monitor()

    def _next(self) -> tuple[int, _TimedMetrics] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            return self._waiting.popleft() if self._waiting else None

    def _close_monitor(self) -> None:
        if self._monitor is not None:
            with self._guard():
                self._monitor.close()

    def put(self, step: int, metrics: _TimedMetrics) -> None:
        with self._changed:
            if len(self._waiting) >= _MOST_WAITING:
                self._waiting = collections.deque(list(self._waiting)[::2])
            self._waiting.append((step, metrics))
            self._changed.notify()

    def begin_closing(self) -> None:
        self._progressed = time.monotonic()
        self._closing.set()
        with self._changed:
            self._changed.notify()

    def finish_closing(self) -> None:
        while self._thread.is_alive():
            # Importing a tracker's client and making its database can take longer than a short run.
            starting = not self.tried.is_set()
            if time.monotonic() > self._progressed + (_PATIENCE_TO_START if starting else _PATIENCE_SECONDS):
                name = self._choice.name
                _log.warning(
                    'The monitor "%s" does not answer, so the work ends without its last figures.', name
                )
                break
            self._thread.join(0.1)
            if starting and self.tried.is_set():
                self._progressed = time.monotonic()
        if self._is_profiler:
            self._close_monitor()


class Monitors:
    """A monitor that fails, even to start, is reported and stops nothing."""

    def __init__(self, config: Config | None = None, source: str = "") -> None:
        chosen = config.choices.get("monitors", ()) if config else ()
        self._members = [_Member(choice, config.context(), source) for choice in chosen if config]
        deadline = time.monotonic() + _START_SECONDS
        for member in self._members:
            member.tried.wait(max(deadline - time.monotonic(), 0))

    def __bool__(self) -> bool:
        return bool(self._members)

    def record(self, step: int, values: Mapping[str, float | None]) -> None:
        metrics = _TimedMetrics(values)
        for member in self._members:
            member.put(step, metrics)

    def close(self) -> None:
        members, self._members = self._members, []
        for member in members:
            member.begin_closing()
        for member in members:
            member.finish_closing()
