"""Notices changes to files by polling."""

import logging
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path

import attrs

from relayrl_core import Model, RelayError, RunFolder, name_failure

_log = logging.getLogger("relayrl")


def _unfinished_mark(path: Path) -> Path | None:
    """The `unfinished` file of the run that is at `path`, or that has `path` in its model/ or best/."""
    path = path.resolve()
    runs = [path, *(each.parent for each in (path, *path.parents[:2]) if each.name in ("model", "best"))]
    return next((mark for run in runs if (mark := RunFolder(run).unfinished).is_file()), None)


def steps_of(model: Model) -> int:
    """The steps that the model's run had taken, or 0 if the model does not say."""
    return steps if type(steps := model.origin.get("steps")) is int else 0


def with_own_version(model: Model) -> Model:
    """A saved model, with the version that its learner had given it."""
    return attrs.evolve(model, version=version if type(version := model.origin.get("version")) is int else 0)


def should_replace(
    path: Path, models: Mapping[str, Model], present: Iterable[Model], followed: Container[str] | None = ()
) -> bool:
    """Whether the models at a watched `path` should replace the `present` ones.

    A new run's models must wait until that run ends, unless the run is among the `followed`, or `followed` is None.
    """
    new, olds = next(iter(models.values())), list(present)
    # A bundle is two files, so the watcher sees two changes for one new model.
    if [model.data for model in models.values()] == [model.data for model in olds]:
        return False
    run, old = new.origin.get("run"), next(iter(olds), None)
    if (
        old is None
        or old.untrained
        or run == old.origin.get("run")
        or followed is None
        or str(run) in followed
    ):
        return True
    if (mark := _unfinished_mark(path)) is None:
        return True
    # A run without an end has to be followed at some point, which is when it has as many steps as the old model.
    caught_up = new.origin.get("seeded") or (steps_of(new) >= steps_of(old) and not new.untrained)
    if caught_up and mark.read_text() == "endless":
        return True
    _log.info("A new run is under way at %s, so the old model stays for now.", path)
    return False


def _signature(path: Path | None) -> object:
    if path is None:
        return None
    try:
        files = sorted(RunFolder(path).preferred.iterdir()) if path.is_dir() else [path]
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
    """Calls `tick` from a thread of its own, every `seconds()`. While `seconds()` is 0, there are no calls."""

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
