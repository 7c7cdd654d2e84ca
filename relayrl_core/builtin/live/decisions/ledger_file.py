"""The SQLite file of open decisions: its tables, its one writer at a time, and its repair after damage."""

import contextlib
import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from relayrl_core import RelayError

# The decisions of a group came together and close together. A group is open, then sealed, which fixes its
# rewards, and then delivered. A delivered group is remembered for a while, to recognise repeats and late rewards.
OPEN, SEALED, DELIVERED = range(3)
_SECONDS_TO_WAIT, _SECONDS_BETWEEN_REPAIRS = 60, 60
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS groups (id INTEGER PRIMARY KEY AUTOINCREMENT, state, closes, spaces, frame);
    CREATE INDEX IF NOT EXISTS due ON groups (state, closes);
    CREATE TABLE IF NOT EXISTS decisions (
        parent, place, key, made, seen, own, replaced DEFAULT 0, reward, given, PRIMARY KEY (parent, place)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS early (key PRIMARY KEY, reward, given, expires) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS counts (name PRIMARY KEY, value);
    """,
    """
    ALTER TABLE groups ADD COLUMN checksum;
    ALTER TABLE decisions ADD COLUMN chosen;
    DROP INDEX IF EXISTS keys;
    CREATE INDEX uses ON decisions (key, made);
    CREATE TABLE rewards (key, given, reward, expires, late, checksum, PRIMARY KEY (key, given)) WITHOUT ROWID;
    INSERT INTO rewards SELECT key, given, reward, expires, 0, NULL FROM early;
    DROP TABLE early;
    CREATE INDEX expiring ON rewards (expires);
    """,
)
"""Each script takes a file from one format version to the next. A new file has version 0."""
_TABLES = {"groups": "1 {0}", "decisions": "1 {0}, 2 {0}", "rewards": "1 {0}, 2 {0}", "counts": "1 {0}"}
"""Each table with the ORDER BY clause that follows its rows on disk. {0} stands for ASC or DESC."""
_log = logging.getLogger("relayrl")
T = TypeVar("T")


class DamageError(sqlite3.DatabaseError):
    """Damage that SQLite has read past without an error. Raising this leads to a repair, as SQLite's own errors do."""


def _connect(path: Path | None) -> sqlite3.Connection:
    database = sqlite3.connect(
        path or "", timeout=_SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False
    )
    database.text_factory = lambda data: data.decode(errors="replace")  # Damaged text fails its checksum.
    database.execute("PRAGMA cell_size_check = ON")
    return database


def _migrate(database: sqlite3.Connection, version: int) -> None:
    if steps := "".join(_MIGRATIONS[version:]):
        with database:
            database.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(_MIGRATIONS)};")


def _is_damage(cause: Exception) -> bool:
    code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
    # The statements are fixed, so SQLITE_ERROR means that a table or a column has lost its name.
    damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return code in damage or isinstance(cause, DamageError | UnicodeDecodeError)


def _copy_table(damaged: sqlite3.Connection, fresh: sqlite3.Connection, table: str, source: str) -> list[Any]:
    """A scan ends at a damaged page, so the table is read from both ends.

    Returns, for each scan that failed, the first column of its last good row.
    """
    width, stops = len(fresh.execute(f"SELECT * FROM {table}").description), list[Any]()
    insert = f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * width)})"
    for direction in ("ASC", "DESC"):
        row = (None,)
        try:
            for row in damaged.execute(f"SELECT {source} ORDER BY {_TABLES[table].format(direction)}"):
                fresh.execute(insert, row + (None,) * (width - len(row)))  # Version 1 has fewer columns.
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            stops.append(row[0])
    return stops


def _copy_readable_rows(damaged: sqlite3.Connection, fresh: sqlite3.Connection) -> None:
    with contextlib.suppress(sqlite3.DatabaseError):
        damaged.execute("PRAGMA writable_schema = ON")  # One damaged definition then hides no other table.
    stops = {table: _copy_table(damaged, fresh, table, f"* FROM {table}") for table in _TABLES}
    in_version_1 = _copy_table(damaged, fresh, "rewards", "key, given, reward, expires, 0 FROM early")
    if len(stops["rewards"]) == 2 and in_version_1:
        # The rewards of the keys between the two stops are lost. The default must not stand in for them.
        fresh.execute(
            "DELETE FROM decisions WHERE key BETWEEN coalesce(?, key) AND coalesce(?, key) "
            f"AND reward IS NULL AND parent IN (SELECT id FROM groups WHERE state = {OPEN})",
            stops["rewards"],
        )
    fresh.execute(
        "REPLACE INTO counts SELECT 'open_decisions', count(*) FROM decisions JOIN groups ON id = parent "
        f"WHERE state IN ({OPEN}, {SEALED}) AND NOT replaced"
    )
    # A new group may get the id of a lost one, and must not inherit its decisions.
    fresh.execute("DELETE FROM decisions WHERE parent NOT IN (SELECT id FROM groups)")


class LedgerFile:
    """Without a `path` the file is temporary. Any thread may use it, and several processes may share it."""

    def __init__(self, path: Path | None) -> None:
        import filelock  # It is slow to import.

        self.path, self._using = path, threading.Lock()
        self._may_repair_at = 0.0
        # Before SQLite 3.51.3, a commit during another process's checkpoint can corrupt a WAL file.
        # Checkpoints run inside commits and at closing, so this lock lets only one process commit or close at a time.
        self._writer = path and filelock.FileLock(f"{path}.write.lock", _SECONDS_TO_WAIT, thread_local=False)
        with self._explained():
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
            with self._writing():
                self._database = _connect(path)
                self._despite_damage(self._prepare)
                # With a connection of its own, a look-up never waits for a write.
                self._reader = _connect(path) if path else self._database
                self._reading = threading.Lock() if path else self._using

    def _prepare(self) -> None:
        if (version := self._database.execute("PRAGMA user_version").fetchone()[0]) > len(_MIGRATIONS):
            raise RelayError(f"{self.path} has format version {version}. Upgrade relayrl-core.")
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if (verdict := self._database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise DamageError(verdict.splitlines()[-1])
        _migrate(self._database, version)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as cause:
            raise RelayError(f"{self.path}: the open decisions cannot be kept there ({cause}).") from cause

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with (
            self._using,
            self._writer.acquire(poll_interval=0.002) if self._writer else contextlib.nullcontext(),
        ):
            yield

    def change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Does `work` as one transaction, and once more if the file had to be repaired first."""

        def transact() -> T:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                return work(self._database)

        with self._explained(), self._writing():
            return self._despite_damage(transact)

    def look_up(self, query: str, *values: Any) -> Any:
        """The first row. None if there is no row, or on damage, which the next `change` will report."""
        with self._reading:
            try:
                return self._reader.execute(query, values).fetchone()
            except (sqlite3.DatabaseError, UnicodeDecodeError):
                return None

    def _despite_damage(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except (sqlite3.DatabaseError, UnicodeDecodeError) as cause:
            # Each repair leaves a copy, so repairs are spaced out, or a lasting fault would fill the disk.
            if self.path is None or not _is_damage(cause) or time.monotonic() < self._may_repair_at:
                raise
            self._repair(self.path, cause)
        return work()

    def _repair(self, path: Path, cause: Exception) -> None:
        kept = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
        try:
            shutil.copyfile(path, kept)
        except OSError:
            kept.unlink(missing_ok=True)
            raise
        self._may_repair_at = time.monotonic() + _SECONDS_BETWEEN_REPAIRS
        with contextlib.closing(_connect(None)) as fresh:
            _migrate(fresh, 0)
            with fresh:
                fresh.execute("BEGIN")
                _copy_readable_rows(self._database, fresh)
            try:
                fresh.backup(self._database)  # In place, so that other processes go on with the same file.
            except sqlite3.DatabaseError as failure:
                if not _is_damage(failure):
                    raise
                self._database.close()  # The file's header is damaged, so no process can be using the file.
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                self._database = _connect(path)
                fresh.backup(self._database)
        self._database.execute("PRAGMA writable_schema = OFF")
        self._prepare()
        _log.error(
            "%s is damaged (%s). What can be read is kept, and the rest skipped. The damaged file is now %s.",
            *(path, cause, kept.name),
        )

    def close(self) -> None:
        with self._explained(), self._writing():
            with self._reading if self.path else contextlib.nullcontext():
                self._reader.close()
            self._database.close()
