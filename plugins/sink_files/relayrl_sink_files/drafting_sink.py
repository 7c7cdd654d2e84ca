"""Adds to a file sink a journal of drafts, so that a kill does not lose unfinished episodes."""

import contextlib
import os
import time
from pathlib import Path
from typing import Protocol

import filelock
import numpy as np
from numpy.typing import NDArray

from relayrl_core import Batch, Sink, Trajectory, sync_folder
from relayrl_sink_files import journal
from relayrl_sink_files.disk import writing
from relayrl_sink_files.drafts import Drafts, lock_of, read_open, recover
from relayrl_sink_files.ids import digest_of
from relayrl_sink_files.names import drafts_name

_SLACK_BYTES = 4 << 20


class FileSink(Sink, Protocol):
    def has(self, digest: bytes) -> bool:
        """Whether the trajectory of that id has been written."""


class DraftingSink:
    """As it opens, it stores the drafts that dead writers left. As it closes, it stores its own."""

    def __init__(self, sink: FileSink, folder: Path, suffix: str) -> None:
        self._sink, self._stamp = sink, time.time_ns()
        self._path = folder / drafts_name(f"{self._stamp}_{os.urandom(4).hex()}", suffix)
        self._lock = lock_of(self._path)
        self._open: set[bytes] = set()
        """The trajectories that exist only as drafts."""
        self._written: list[bytes] = []
        """Drafted trajectories that have since been written whole. The next flush notes them in the journal."""
        self._size = self._size_when_rewritten = 0
        for left in sorted(folder.glob(drafts_name("*", suffix))):
            with writing(left), contextlib.suppress(filelock.Timeout):
                (lock := lock_of(left)).acquire(blocking=False)
                try:
                    self._store_drafts(left)
                finally:
                    lock.release()
                Path(lock.lock_file).unlink(missing_ok=True)

    def _store_drafts(self, path: Path) -> None:
        for trajectory in recover(path):
            self._sink.write(trajectory)
        self._sink.flush()
        path.unlink(missing_ok=True)

    def write(self, trajectory: Trajectory) -> None:
        self._sink.write(trajectory)
        if self._open and (digest := digest_of(trajectory.id)) in self._open:
            self._open.remove(digest)
            self._written.append(digest)

    def draft(self, batch: Batch, spans: NDArray[np.int64]) -> None:
        drafts = Drafts(batch, spans)
        digests = drafts.digests()
        wanted = [digest in self._open or not self._sink.has(digest) for digest in digests]
        if any(wanted):
            self._append(journal.Frame(b"", drafts.select(wanted).encode()))
            self._open.update(digest for digest, kept in zip(digests, wanted, strict=True) if kept)

    def flush(self) -> None:
        self._sink.flush()
        if not self._written:
            return
        with writing(self._path):
            if not self._open:
                self._path.unlink(missing_ok=True)
                self._size = self._size_when_rewritten = 0
            else:
                self._append(journal.Frame(b"".join(self._written), b""))
                if self._size > 2 * self._size_when_rewritten + _SLACK_BYTES:
                    self._rewrite(read_open(self._path))
        self._written.clear()

    def close(self) -> None:
        self.flush()
        if self._lock.is_locked:
            with writing(self._path):
                self._store_drafts(self._path)
                self._lock.release()
                Path(self._lock.lock_file).unlink(missing_ok=True)
        self._sink.close()

    def _rewrite(self, kept: list[Drafts]) -> None:
        frames = (journal.Frame(b"", drafts.encode()) for drafts in kept)
        self._size = self._size_when_rewritten = journal.create(self._path, self._stamp, frames)
        sync_folder(self._path.parent)

    def _append(self, frame: journal.Frame) -> None:
        with writing(self._path):
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                if not self._lock.is_locked:
                    self._lock.acquire()
                self._rewrite([])
            self._size = journal.append(self._path, self._size, frame)
