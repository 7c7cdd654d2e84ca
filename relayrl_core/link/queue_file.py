"""One agent's frames on disk, in SQLite. It belongs to whichever process holds its lock."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

SUFFIX = ".queue"
_VERSION = 1


class Row(NamedTuple):
    number: int
    pieces: int
    size: int


class QueueFile:
    """Raises `TimeoutError` if it has an owner, and `sqlite3.Error` if it is damaged or of another `task`."""

    def __init__(self, path: Path, task: str) -> None:
        import filelock

        self.path, self._using = path, threading.Lock()
        self._owning = filelock.FileLock(path.with_suffix(".lock"), thread_local=False)
        self._owning.acquire(blocking=False)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._owning.release)
            self._database = sqlite3.connect(path, check_same_thread=False)
            on_failure.callback(self._database.close)
            self.rows = self._prepare(task)
            """Those that it held when it was opened."""
            on_failure.pop_all()
        self.held = len(self.rows)

    def _prepare(self, task: str) -> list[Row]:
        run = self._database.execute
        if (version := run("PRAGMA user_version").fetchone()[0]) > _VERSION:
            raise sqlite3.DataError(f"it has format version {version}, so upgrade relayrl-core")
        # A commit then survives a kill without waiting for the disk, and a drained file shrinks.
        self._database.executescript(f"""
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 524288;
            PRAGMA user_version = {_VERSION};
            CREATE TABLE IF NOT EXISTS task (description TEXT);
            CREATE TABLE IF NOT EXISTS frames (number INTEGER PRIMARY KEY AUTOINCREMENT, pieces INTEGER, frame BLOB);
        """)
        rows = [Row(*row) for row in run("SELECT number, pieces, length(frame) FROM frames ORDER BY number")]
        if rows and run("SELECT description FROM task").fetchall() != [(task,)]:
            raise sqlite3.DataError("its steps are of other spaces")
        with self._database:
            run("DELETE FROM task")
            run("INSERT INTO task VALUES (?)", (task,))
        return rows

    def add(self, frame: bytes, pieces: int) -> Row:
        with self._using, self._database:
            added = self._database.execute("INSERT INTO frames VALUES (NULL, ?, ?)", (pieces, frame))
        self.held += 1
        return Row(added.lastrowid or 0, pieces, len(frame))

    def read(self, number: int) -> bytes:
        with self._using:
            return bytes(
                self._database.execute("SELECT frame FROM frames WHERE number = ?", (number,)).fetchone()[0]
            )

    def remove(self, numbers: Iterable[int]) -> None:
        with self._using, self._database:
            removed = self._database.executemany(
                "DELETE FROM frames WHERE number = ?", [(n,) for n in numbers]
            )
        self.held -= removed.rowcount

    def close(self) -> None:
        """An empty file is deleted."""
        with self._using:
            self._database.close()
        with contextlib.suppress(OSError):
            if not self.held:
                self.path.unlink()
                Path(self._owning.lock_file).unlink()
        self._owning.release()
