"""Notices changes to files by polling."""

import logging
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from relayrl_core.errors import RelayError
from relayrl_core.model.best import models_folder
from relayrl_core.model.model import Model, origin_of
from relayrl_core.tracebacks import name_failure
from relayrl_core.training.folder import ENDLESS, UNFINISHED_FILE
from relayrl_core.training.lineage import is_untrained, steps_of

_log = logging.getLogger("relayrl")


def _unfinished_mark(path: Path) -> Path | None:
    """That of the run whose folder is `path`, or which has `path` in its model/ or best/."""
    path = path.resolve()
    runs = [path, *(each.parent for each in (path, *path.parents[:2]) if each.name in ("model", "best"))]
    return next((run / UNFINISHED_FILE for run in runs if (run / UNFINISHED_FILE).is_file()), None)


def must_wait(path: Path, new: Model, old: Model | None, followed: Collection[str] = ()) -> bool:
    """Whether `new` is from an unfinished run at `path`, other than the one that made `old` and those `followed`."""
    run = origin_of(new).get("run")
    if old is None or is_untrained(old) or run == origin_of(old).get("run") or str(run) in followed:
        return False
    if (mark := _unfinished_mark(path)) is None:
        return False
    # A run without an end has to be followed at some point: once it is as far along as the old one was.
    caught_up = origin_of(new).get("seeded") or (steps_of(new) >= steps_of(old) and not is_untrained(new))
    if caught_up and mark.read_text() == ENDLESS:
        return False
    _log.info("A new run is under way at %s, so the old model stays for now.", path)
    return True


def _signature(path: Path | None) -> object:
    if path is None:
        return None
    try:
        files = sorted(models_folder(path).iterdir()) if path.is_dir() else [path]
        if path.name.lower() == "metadata.json":
            files = sorted(path.parent.iterdir())
        stats = [(file, file.stat()) for file in files if file == path or not file.name.startswith(".")]
        return _unfinished_mark(path), [(file, s.st_mtime_ns, s.st_size, s.st_ino) for file, s in stats]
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
