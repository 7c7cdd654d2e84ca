"""The monitors of one config, shown figures as one."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping

from relayrl_core.config.config import Config
from relayrl_core.plugins.monitor import Monitor

_log = logging.getLogger("relayrl")


class Monitors:
    """A monitor that fails, even to start, is reported and stops nothing."""

    def __init__(self, config: Config, source: str) -> None:
        self._source, self._lock = source, threading.Lock()
        self._failures: dict[str, int] = {}
        self._members: list[tuple[str, Monitor]] = []
        for choice in config.monitors:
            with self._guard(choice.name):
                self._members.append((choice.name, choice.build(config.context())))

    def __bool__(self) -> bool:
        return bool(self._members)

    @contextlib.contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            self._failures[name] = count = self._failures.get(name, 0) + 1
            if count.bit_count() == 1:
                _log.warning(
                    'The monitor "%s" failed (failure %d), and the work goes on: %s', name, count, cause
                )

    def record(self, step: int, values: Mapping[str, float | None]) -> None:
        known = {name: float(value) for name, value in values.items() if value is not None}
        with self._lock:
            for name, monitor in self._members:
                with self._guard(name):
                    monitor.record(self._source, step, known)

    def close(self) -> None:
        with self._lock:
            members, self._members = self._members, []
            for name, monitor in members:
                with self._guard(name):
                    monitor.close()
