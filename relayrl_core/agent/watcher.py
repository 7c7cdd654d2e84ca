"""Notices changes to files by polling."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from relayrl_core.errors import RelayError
from relayrl_core.tracebacks import name_failure

_log = logging.getLogger("relayrl")


def _signature(path: Path | None) -> object:
    if path is None:
        return None
    try:
        if (path / "config.toml").is_file() and (path / "model").is_dir():
            path /= "model"
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        if path.name.lower() == "metadata.json":
            files = sorted(path.parent.iterdir())
        stats = [(file, file.stat()) for file in files if file == path or not file.name.startswith(".")]
        return [(file, stat.st_mtime_ns, stat.st_size, stat.st_ino) for file, stat in stats]
    except OSError:
        return None


class Watch:
    """Calls `apply` once for each change at a path. A failure is logged, and leaves things as they were."""

    def __init__(self, what: str, path: Callable[[], Path | None], apply: Callable[[Path], None]) -> None:
        self._what, self._path, self._apply = what, path, apply
        self.catch_up()

    def catch_up(self) -> None:
        self._seen = _signature(self._path())

    def forget(self) -> None:
        """Makes what is there now count as a change."""
        self._seen = None

    def poll(self) -> None:
        path = self._path()
        seen, self._seen = self._seen, _signature(path)
        if path is not None and self._seen not in (None, seen):
            try:
                self._apply(path)
            except Exception as cause:  # Such as a MemoryError, which the next file may not bring.
                reason = cause if isinstance(cause, RelayError) else name_failure(cause)
                _log.warning("The changed %s cannot be used, so the old one stays: %s", self._what, reason)


class Ticker:
    """Calls a function from a thread of its own, every `seconds()`; never, while that is 0."""

    def __init__(self, name: str, seconds: Callable[[], float], tick: Callable[[], None]) -> None:
        self._wake, self._stopped = threading.Event(), False
        threading.Thread(target=self._run, args=(seconds, tick), name=f"relayrl-{name}", daemon=True).start()

    def _run(self, seconds: Callable[[], float], tick: Callable[[], None]) -> None:
        while not self._stopped:
            if self._wake.wait(min(seconds(), threading.TIMEOUT_MAX) or None):
                self._wake.clear()
                continue
            try:
                tick()
            except Exception:
                _log.exception("%s failed, and will try again.", threading.current_thread().name)

    def reschedule(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
