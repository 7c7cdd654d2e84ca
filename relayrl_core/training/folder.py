"""A run's folder, and the files in it."""

import contextlib
import functools
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from relayrl_core.config.document import read_document
from relayrl_core.config.secrets import hide_secrets
from relayrl_core.data.files import atomic_path, read_text, write_atomically
from relayrl_core.errors import ConfigError, ModelError, RelayError
from relayrl_core.model.bundle import LEAD_FILE, models_folder
from relayrl_core.model.model import Model
from relayrl_core.training.checkpoint import Checkpoint

_VERSIONS_AHEAD, _VERSIONS_UNKNOWN = 1000, 10_000_000


class RunFolder:
    """With `resume`, a run that is already there may be continued."""

    def __init__(self, path: Path, resume: bool = False, lock: str = ".lock") -> None:
        self.path, self._resume = path, resume
        self.config = path / "config.toml"
        self.checkpoint = path / "checkpoint.safetensors"
        self.progress = path / "progress.csv"
        self.model = path / "model"
        self.best = path / "best"
        self.lead = self.best / LEAD_FILE
        """A file with both scores, which exists while `best` scores higher than the latest evaluation."""
        self.pool = path / "pool"
        self.start = path / "start"
        self.weights = path / "learner.safetensors"
        """In a copy of a run's models, this file holds the checkpoint without its replay."""
        self.unfinished = path / ".unfinished"
        """A file that exists until the run ends. It holds the word "endless" if the run has no end."""
        self.earlier = path / "earlier"
        self._version_file = path / ".next-version"
        self._reserved = 0
        self._new_folders = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
        self._found: set[Path] = set()
        self._lock_file = path / lock

    @functools.cached_property
    def _lock(self) -> Any:
        import filelock  # Slow to import, and not needed by a program that only watches the folder.

        return filelock.FileLock(self._lock_file, thread_local=False)

    @property
    def preferred(self) -> Path:
        """The folder that `load_model` reads: `best` if it scored higher, else `model`. Outside a run, `path`."""
        return models_folder(self.path)

    def check_free(self) -> None:
        """Refuses a folder that is in use, or in which something would be overwritten. Creates no folder."""
        if self.path.is_dir():
            self.lock()
        elif self.path.exists():
            raise ConfigError(f"{self.path} is a file. Give a folder as run.out or --out.")
        # A run writes its checkpoint before its first model and its first row.
        if not self.checkpoint.exists() and (self.model.exists() or self.progress.exists()):
            raise ConfigError(
                f"{self.path} holds a model or progress.csv but no checkpoint, so --resume cannot continue it. "
                "Choose another folder with --out; run.start_from can take its weights."
            )
        if (
            self.config.is_file()
            and not self.checkpoint.exists()
            and 'out = "."' not in read_text(self.config, ConfigError)
        ):
            raise ConfigError(
                f"{self.config} is not a run's, and would be overwritten. Choose another folder with --out."
            )
        if not self._resume and (self.checkpoint.exists() or self.config.exists()):
            raise ConfigError(
                f"{self.path} already holds a run. Continue it with --resume (in Python, resume=True), "
                "or choose another folder with --out."
            )

    def lock(self) -> None:
        if not self.try_lock():
            raise ConfigError(
                f"{self.path} is in use by another process. Stop that, or choose another folder."
            )

    def try_lock(self) -> bool:
        if self._lock.is_locked:
            return True
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except TimeoutError:
            return False
        except OSError as cause:
            raise ConfigError(
                f"{self.path}: cannot write there ({cause.strerror}). Change run.out or --out."
            ) from cause
        return True

    def recorded_start(self) -> Path | None:
        """The `run.start_from` that the run began with."""
        with contextlib.suppress(ConfigError, KeyError, TypeError):
            return self.path / str(read_document(self.config).tables["run"]["start_from"])
        return None

    def read_header(self) -> Checkpoint:
        """The checkpoint without its arrays."""
        return Checkpoint.read(self.checkpoint, lambda _: False)

    def copy_weights(self, folder: Path) -> None:
        """Writes the checkpoint, without its replay, beside a copy of the models in `folder`."""
        with contextlib.suppress(ModelError):  # With a damaged checkpoint, the models alone are still of use.
            saved = Checkpoint.read(self.checkpoint, lambda name: not Checkpoint.in_replay(name))
            attrs.evolve(saved, rollout={}).write(RunFolder(folder).weights)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ModelError) as cause:
            raise RelayError(
                f"{self.path}: the run cannot be saved ({cause}). The last checkpoint stays."
            ) from cause

    def close(self) -> None:
        self._lock.release()

    def begin(self, tables: dict[str, Any], endless: bool) -> None:
        for folder in (self.best, self.start):
            _finish_replacing(folder)
        self._found = set(self.path.iterdir())
        for pattern in (
            ".*.partial",
            "model/**/.*.partial",
            "best/**/.*.partial",
            ".tmp" + "[0-9A-Za-z]" * 6,
        ):
            for leftover in self.path.glob(pattern):
                leftover.unlink()
        write_atomically(self.unfinished, b"endless" if endless else b"")
        # "." keeps the file right when the folder is moved.
        tables = tables | {"run": tables["run"] | {"out": "."}}
        text = tomli_w.dumps(tables)
        with atomic_path(self.config) as partial:
            # Whoever opens the file while it is empty could read a secret later, so the mode comes first.
            partial.touch(0o666 if tomli_w.dumps(hide_secrets(tables)) == text else 0o600, exist_ok=False)
            partial.write_bytes(text.encode())

    def end(self) -> None:
        """Tells programs that watch the folder that its model is final."""
        self.unfinished.unlink(missing_ok=True)

    def remove_own_files(self) -> None:
        """Removes the run's own files, and the folders made for it if nothing else is in them.

        What was there before `begin` stays, and so does what sinks, monitors or anyone else have written.
        """
        # In this order, a kill meanwhile leaves a folder that --resume takes.
        for path in (
            self.earlier,
            self.pool,
            self.best,
            self.model,
            self.progress,
            self._version_file,
            self.checkpoint,
            self.config,
            self.unfinished,
        ):
            if path not in self._found:
                with contextlib.suppress(OSError):
                    discard_folder(path) if path.is_dir() else path.unlink()
        with contextlib.suppress(OSError):
            self._lock_file.unlink()
        self.close()
        inner = [path for path in self.path.glob("*") if self._new_folders or path not in self._found]
        for folder in (*inner, *self._new_folders):
            with contextlib.suppress(OSError):
                folder.rmdir()

    def first_version(self, saved: int) -> int:
        """The version to resume at: the checkpoint's, or a higher one if a killed run may have used later ones."""
        try:
            file = self._version_file
            leased = int(read_text(file, ConfigError)) if file.exists() else saved
            if leased >= 2**62:
                raise ValueError(leased)
        except (ValueError, ConfigError):
            leased = saved + _VERSIONS_UNKNOWN
            logging.getLogger("relayrl").warning(
                "%s is damaged, so versions go on from %d.", self._version_file, leased
            )
        return max(saved, leased)

    def reserve_version(self, version: int) -> None:
        if version >= self._reserved:
            self._reserved = version + _VERSIONS_AHEAD
            write_atomically(self._version_file, str(self._reserved).encode())

    def release_versions(self) -> None:
        """Records that no version after the checkpoint's was handed out, so that a resumed run skips none."""
        self._version_file.unlink(missing_ok=True)


def save_models(models: Mapping[str, Model], folder: Path) -> None:
    for name, model in models.items():
        model.save(folder if len(models) == 1 else folder / name)


def replace_models(models: Mapping[str, Model], folder: Path) -> None:
    """Saves the models in place of everything in `folder`. A kill never leaves a mix of old and new policies."""
    with new_folder(folder) as partial:
        save_models(models, partial)


def discard_folder(folder: Path) -> None:
    """Removes a folder, so that a kill leaves either all of it or nothing under its name."""
    shutil.rmtree(hidden := folder.with_name(".discarded"), ignore_errors=True)
    shutil.rmtree(folder.rename(hidden))


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yields a hidden path at which to make a folder. When the block ends, that folder replaces `target`."""
    _finish_replacing(target)
    shutil.rmtree(partial := target.with_name(".partial"), ignore_errors=True)
    yield partial
    if target.exists():
        partial.rename(_successor(target))
        _finish_replacing(target)
    else:
        partial.rename(target)


def _successor(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.next")


def _finish_replacing(folder: Path) -> None:
    """One rename cannot replace a folder, so this finishes the second rename if a kill came before it."""
    if (successor := _successor(folder)).is_dir():
        shutil.rmtree(old := folder.with_name(".discarded"), ignore_errors=True)
        if folder.exists():
            folder.rename(old)
        successor.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
