"""One agent's frames on disk, in SQLite. A file belongs to whichever process holds its lock."""

import contextlib
import ctypes
import logging
import sqlite3
import threading
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

SUFFIX = ".queue"
_VERSION = 1
_log = logging.getLogger("relayrl")


class Row(NamedTuple):
    number: int
    pieces: int
    size: int


class QueueFile:
    """Raises `TimeoutError` if the file has an owner, and `sqlite3.Error` if it is damaged or of another `task`.

    Only the owner ever opens the file, since some releases of SQLite can corrupt a WAL file that has several writers.
    """

    def __init__(self, path: Path, task: str) -> None:
        import filelock

        self.path, self._using = path, threading.Lock()
        self._owning = filelock.FileLock(path.with_suffix(".lock"), thread_local=False)
        self._owning.acquire(blocking=False)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._owning.release)
            self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
            on_failure.callback(self._database.close)
            self.rows = self._prepare(task)
            """The rows that the file held when it was opened."""
            on_failure.pop_all()
        self.held = len(self.rows)

    def disown(self) -> None:
        """Keeps a fork from ever closing the connection, which would delete the log that the parent is writing."""
        for kept in (self._database, self._owning):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))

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
            CREATE TABLE IF NOT EXISTS frames (
                number INTEGER PRIMARY KEY AUTOINCREMENT, pieces INTEGER, frame BLOB, checksum INTEGER
            );
        """)
        if rows := self._list():
            if run("SELECT description FROM task").fetchall() != [(task,)]:
                raise sqlite3.DataError("its steps are of other spaces")
            return rows
        with self._database:
            run("DELETE FROM task")
            run("INSERT INTO task VALUES (?)", (task,))
        return rows

    def _list(self) -> list[Row]:
        run = self._database.execute
        listing = "SELECT number, ifnull(pieces + 0, 0), ifnull(length(frame), 0) FROM frames"
        try:
            return [Row(*row) for row in run(f"{listing} ORDER BY number")]
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            # A damaged page ends a scan, but the rows of other pages can be looked up.
            rows, skipped = [], 0
            for number in range(1, run("SELECT ifnull(max(seq), 0) FROM sqlite_sequence").fetchone()[0] + 1):
                try:
                    rows += [Row(*row) for row in run(f"{listing} WHERE number = ?", (number,))]
                except sqlite3.DatabaseError:
                    skipped += 1
            if not rows:
                raise
            _log.error("%s is damaged, and up to %d records in it are skipped.", self.path, skipped)
            return rows

    def add(self, frame: bytes, pieces: int) -> Row:
        with self._using, self._database:
            added = self._database.execute(
                "INSERT INTO frames VALUES (NULL, ?, ?, ?)", (pieces, frame, zlib.crc32(frame))
            )
        self.held += 1
        return Row(added.lastrowid or 0, pieces, len(frame))

    def read(self, number: int) -> bytes:
        with self._using:
            found = self._database.execute("SELECT * FROM frames WHERE number = ?", (number,)).fetchone()
        # The files of earlier releases have no column for the checksum.
        if not found or not isinstance(found[2], bytes) or found[3:] not in ((), (zlib.crc32(found[2]),)):
            raise sqlite3.DataError("its checksum does not match")
        return found[2]

    def remove(self, numbers: Collection[int]) -> None:
        """Deletes rows. Even if that fails they no longer count as held, so `close` can still delete the file."""
        self.held -= len(numbers)
        with self._using, self._database:
            self._database.executemany("DELETE FROM frames WHERE number = ?", [(n,) for n in numbers])

    def close(self) -> None:
        """An empty file is deleted."""
        with self._using:
            self._database.close()
        with contextlib.suppress(OSError):
            if not self.held:
                self.path.unlink()
                for leftover in ("-wal", "-journal"):
                    Path(f"{self.path}{leftover}").unlink(missing_ok=True)
                Path(self._owning.lock_file).unlink()
        self._owning.release()
