"""A served agent's pin: an earlier model of its run, for all callers or for a share of the keys."""

import contextlib
import functools
import json
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import attrs

from relayrl_core import (
    ConfigError,
    InputError,
    Model,
    ModelError,
    RelayError,
    RunFolder,
    load_models,
    read_bundle,
    read_text,
    write_atomically,
)
from relayrl_core.builtin.live.watcher import Watch, steps_of, with_own_version

_FORMAT = 1
_log = logging.getLogger("relayrl")


@attrs.frozen
class Pin:
    model: Model
    share: float
    since: float
    """The Unix time at which the pin was made."""


class Pins:
    """A pin is stored as pin.json, beside a copy of its model, which the run may drop from earlier/ meanwhile.

    Servers with the same `folder` follow each other's pins. `use` makes the agent act on a pin, or on none.
    """

    def __init__(self, run: RunFolder, folder: Path, use: Callable[[Pin | None], None]) -> None:
        self._run, self._folder, self._file, self._use = run, folder, folder / "pin.json", use
        self._lock = threading.Lock()
        self.pin: Pin | None = None
        self._watch = Watch("pin", lambda: self._file, lambda _: self._change(self._read()))
        try:
            self._change(self._read())
        except InputError as cause:  # Going on without the pin would bring back the model that it stopped.
            raise ConfigError(
                f"The pin cannot be used: {cause} Restore {folder}, or remove it to act on the newest model."
            ) from cause

    def follow(self) -> None:
        """Takes up a change that another process has made."""
        with self._lock:
            if self.pin is not None and not self._file.exists():
                self._change(None)
            self._watch.poll()

    def earlier(self) -> list[dict[str, Any]]:
        """The models that the run has kept, with the oldest first."""
        found = []
        for bundle in sorted(self._run.earlier.glob("[0-9]" * 12)):
            with contextlib.suppress(ModelError, OSError):  # The learner may have just dropped it.
                saved = (bundle / "metadata.json").stat().st_mtime
                found.append(
                    {"steps": int(bundle.name), "version": _version_at(bundle, saved), "time": saved}
                )
        return found

    def put(self, steps: int | Literal["latest"], share: float) -> None:
        with self._lock:
            pin = Pin(self._find(steps), share, time.time())
            fields = {"format_version": _FORMAT, "model": pin.model.id, "share": share, "since": pin.since}
            with self._storing(pin):
                pin.model.save(self._folder / pin.model.id)
                write_atomically(self._file, json.dumps(fields).encode())

    def remove(self) -> None:
        with self._lock, self._storing(None):
            self._file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _storing(self, pin: Pin | None) -> Iterator[None]:
        """Acts on the pin first, which checks its model. If the block cannot store it, the old pin comes back."""
        old = self.pin
        self._change(pin)
        try:
            yield
        except (OSError, ModelError) as cause:
            self._change(old)
            raise RelayError(f"The pin cannot be stored, so nothing has changed: {cause}") from cause
        self._watch.catch_up()
        for copy in self._folder.glob("[0-9a-f]" * 16):
            if pin is None or copy.name != pin.model.id:
                shutil.rmtree(copy, ignore_errors=True)

    def _change(self, pin: Pin | None) -> None:
        if pin is not self.pin:
            self._use(pin)
            self.pin = pin
            if pin is None:
                _log.info("The pin has ended.")
            else:
                _log.info("Step %d's model is pinned, with a share of %g.", steps_of(pin.model), pin.share)

    def _find(self, steps: int | Literal["latest"]) -> Model:
        if steps != "latest" and (kept := self._run.earlier / f"{steps:012d}").is_dir():
            return _load(kept)
        if not self._run.model.is_dir():
            raise InputError(
                "steps: this server has no run's folder with models. Give it the run as agent.model, or behind "
                "a transport, give it the training server's run.out."
            )
        # A save replaces the weights and then their description, so one reading could mix two models.
        earlier, latest = _load(self._run.model), _load(self._run.model)
        while (earlier.id, earlier.origin) != (latest.id, latest.origin):
            earlier, latest = latest, _load(self._run.model)
        if steps in ("latest", steps_of(latest)):
            return latest
        if self.pin is not None and steps == steps_of(self.pin.model):
            return self.pin.model
        choices = ", ".join([*(str(each["steps"]) for each in self.earlier()), '"latest"'])
        raise InputError(f"steps: the run has kept no model of {steps} steps. Choose one of: {choices}.")

    def _read(self) -> Pin | None:
        if not self._file.exists():
            return None
        text = read_text(self._file, ConfigError)
        try:
            fields = json.loads(text)
            version, share, since = fields["format_version"], float(fields["share"]), float(fields["since"])
            if version != _FORMAT or not (0 < share <= 1 and 0 <= since < 2**53):
                raise ValueError(fields)
            bundle = self._folder / f"{int(fields['model'], 16):016x}"
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as cause:
            raise ConfigError(f"{self._file} is damaged, or is of a later release.") from cause
        return Pin(_load(bundle), share, since)


def _load(bundle: Path) -> Model:
    model, *others = load_models(bundle, trust=False).values()
    if others:
        raise ModelError(f"{bundle} has several policies, and a server serves one.")
    return with_own_version(model)


@functools.lru_cache(1024)
def _version_at(bundle: Path, saved: float) -> int | None:
    """`saved` is only part of the cache's key."""
    metadata = read_bundle(bundle)[2]
    return metadata.meaning.origin.get("version") if metadata and metadata.meaning else None
