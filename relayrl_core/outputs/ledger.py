"""Open decisions, in SQLite, where their rewards meet them. Several processes may share the file."""

import contextlib
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from relayrl_core.config.tables import RewardsConfig
from relayrl_core.data.arrays import Flags
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.data.spaces import spaces_from_text
from relayrl_core.errors import RelayError
from relayrl_core.link.payloads import experience_message, read_own_batch
from relayrl_core.link.wire import LOCAL_WIRE

FILE_NAME = "decisions.sqlite"
_VERSION, _CLOSED_TOGETHER = 1, 256
_SECONDS_TO_RESEND, _SECONDS_TO_MATCH, _SECONDS_TO_REMEMBER = 10.0, 60.0, 600.0
# The decisions of a group came together and close together. A group is open, then sealed, which fixes its
# rewards, and then delivered. It is remembered for a while after that, to know repeats and late rewards.
_OPEN, _SEALED, _DELIVERED = range(3)
_SCHEMA = f"""
PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {_VERSION};
CREATE TABLE IF NOT EXISTS groups (id INTEGER PRIMARY KEY AUTOINCREMENT, state, closes, spaces, frame);
CREATE INDEX IF NOT EXISTS due ON groups (state, closes);
CREATE TABLE IF NOT EXISTS decisions (
    parent, place, key, made, seen, own, replaced DEFAULT 0, reward, given, PRIMARY KEY (parent, place)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS keys ON decisions (key);
CREATE TABLE IF NOT EXISTS early (key PRIMARY KEY, reward, given, expires) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS expiring ON early (expires);
CREATE TABLE IF NOT EXISTS counts (name PRIMARY KEY, value);
"""
_OF_KEY = "FROM decisions JOIN groups ON id = parent WHERE key = ?"
_WARNINGS = {
    "late_rewards": "%d rewards came after their decisions had closed, and are lost. Raise rewards.window_seconds.",
    "unmatched_rewards": "%d rewards have found no decision with their key, and are lost. Check the keys.",
}


def _stored(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


class Ledger:
    """Without a `path` it is a temporary file. Any thread may use it."""

    def __init__(self, path: Path | None, config: RewardsConfig) -> None:
        import filelock  # It is slow to import.

        self._path, self._config, self._lock = path, config, threading.Lock()
        self._closer: Any = threading.Lock() if path is None else filelock.FileLock(f"{path}.lock")
        self.counts = dict.fromkeys(("open_decisions", *_WARNINGS), 0)
        with self._explained():
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
            # Two that make the file at once may find it locked, whatever the timeout.
            with self._closer:
                self._db = sqlite3.connect(path or "", 60, isolation_level=None, check_same_thread=False)
                if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                    raise RelayError(f"{path} has format version {version}. Upgrade relayrl-core.")
                self._db.executescript(_SCHEMA)
            self.counts |= dict(self._db.execute("SELECT name, value FROM counts"))
        # Rewards that found nobody here are about to be sent again.
        pause = min(config.window_seconds, _SECONDS_TO_RESEND) if self.counts["open_decisions"] else 0
        self._paused_until = time.time() + pause

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as cause:
            raise RelayError(f"{self._path}: the open decisions cannot be kept there ({cause}).") from cause

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Callable[..., sqlite3.Cursor]]:
        with self._lock, self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db.execute

    def _count(self, name: str, change: int) -> None:
        if change:
            add = "INSERT INTO counts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = value + ?2"
            self._db.execute(add, (name, change))
            before = self.counts[name]
            self.counts |= dict(self._db.execute("SELECT name, value FROM counts"))
            if name in _WARNINGS and self.counts[name].bit_length() > before.bit_length():
                logging.getLogger("relayrl").warning(_WARNINGS[name], self.counts[name])

    def add(self, experience: Experience, own: Flags) -> None:
        """`own` marks the decisions of the learner's models. Whatever has come before changes nothing."""
        with self._changing():
            for batch in experience.batches.values():
                self._open(batch, experience, own)
            for key, given, reward in experience.rewards:
                self._reward(_stored(key), given, reward)

    def _open(self, batch: Batch, experience: Experience, own: Flags) -> None:
        run, opened = self._db.execute, 0
        frame = LOCAL_WIRE.encode(experience_message(Experience({"": batch}, len(batch))))
        group = (_OPEN, time.time() + self._config.window_seconds, batch.spaces.text, frame)
        parent = run("INSERT INTO groups VALUES (NULL, ?, ?, ?, ?)", group).lastrowid
        keys = [_stored(key) for key, _ in experience.decisions]
        seen = np.hstack(
            [column.reshape(len(batch), -1).view(np.uint8) for column in batch.observations.values()]
        )
        rows = [
            (parent, place, key, made, zlib.crc32(data), ours)
            for place, (key, (_, made), data, ours) in enumerate(
                zip(keys, experience.decisions, seen, own.tolist(), strict=True)
            )
        ]
        insert = "INSERT INTO decisions (parent, place, key, made, seen, own) VALUES (?, ?, ?, ?, ?, ?)"
        marks = ",".join(f"?{n + 1}" for n in range(len(keys)))
        known = f"SELECT 1 FROM decisions WHERE key IN ({marks}) UNION ALL SELECT 1 FROM early WHERE key IN ({marks})"
        if len(keys) <= 999 and len(set(keys)) == len(keys) and not run(known, keys).fetchone():
            opened, rows = self._db.executemany(insert, rows).rowcount, []
        for row in rows:
            _, place, key, made, digest, _ = row
            earlier = run(
                f"SELECT made, seen, state, replaced, parent, place, reward, given {_OF_KEY}", (key,)
            ).fetchall()
            if any(each[0] == made for each in earlier):
                continue
            # The same key and observation again is a retry, and only its last answer was acted on.
            retried = next((each for each in earlier if each[1:4] == (digest, _OPEN, 0)), None)
            if retried and retried[0] > made:
                continue
            run(insert, row)
            if retried:
                run("UPDATE decisions SET replaced = 1 WHERE parent = ? AND place = ?", retried[4:6])
            early = (
                retried[6:]
                if retried
                else run("SELECT reward, given FROM early WHERE key = ?", (key,)).fetchone()
            )
            if early:
                run(
                    "UPDATE decisions SET reward = ?, given = ? WHERE parent = ? AND place = ?",
                    (*early, parent, place),
                )
                run("DELETE FROM early WHERE key = ?", (key,))
            opened += not retried
        self._count("open_decisions", opened)

    def _reward(self, key: bytes, given: int, reward: float) -> None:
        run = self._db.execute
        newest = f"SELECT state, given, parent, place {_OF_KEY} AND NOT replaced ORDER BY made <= ? DESC, made DESC"
        if (found := run(newest, (key, given)).fetchone()) is None:
            expires = time.time() + max(self._config.window_seconds, _SECONDS_TO_MATCH)
            keep = "INSERT INTO early VALUES (?1, ?2, ?3, ?4) "
            keep += "ON CONFLICT DO UPDATE SET reward = ?2, given = ?3 WHERE given <= ?3"
            run(keep, (key, reward, given, expires))
        elif found[1] is None or found[1] < given:
            # A closed decision's reward is fixed. The time still tells a repeat of this one.
            change = (
                "UPDATE decisions SET reward = coalesce(?, reward), given = ? WHERE parent = ? AND place = ?"
            )
            run(change, (reward if found[0] == _OPEN else None, given, *found[2:]))
            self._count("late_rewards", found[0] != _OPEN)

    def close_some(self, until: float, deliver: Callable[[Batch, Flags], None]) -> bool:
        """Closes the first few decisions whose windows ended by that Unix time. False if there were none.

        `deliver` gets them with their rewards and `own`, and must store them safely. After a failure or a kill
        they come again with the same ids and rewards.
        """
        if time.time() < self._paused_until and until != float("inf"):
            return False
        try:
            self._closer.acquire(**{} if self._path is None else {"blocking": False})
        except TimeoutError:  # Another process is at it.
            return False
        try:
            groups, batches, own = self._seal(until)
            if batches:
                deliver(Batch.concatenate(batches), np.array(own, bool))
            if groups:
                with self._changing() as run:
                    for group in groups:
                        run("UPDATE groups SET state = ?, frame = NULL WHERE id = ?", (_DELIVERED, group))
                    self._count("open_decisions", -len(own))
            return bool(groups)
        finally:
            self._closer.release()

    def _seal(self, until: float) -> tuple[list[int], list[Batch], list[int]]:
        groups, batches, own, forms = [], [], list[int](), set()
        with self._changing() as run:
            now = time.time()
            self._count("unmatched_rewards", run("DELETE FROM early WHERE expires < ?", (now,)).rowcount)
            forgotten = (_DELIVERED, now - max(self._config.window_seconds, _SECONDS_TO_REMEMBER))
            for old in run(
                "SELECT id FROM groups WHERE state = ? AND closes < ? LIMIT 512", forgotten
            ).fetchall():
                run("DELETE FROM decisions WHERE parent = ?", old)
                run("DELETE FROM groups WHERE id = ?", old)
            due = f"SELECT id FROM groups WHERE state = ? AND closes <= ? ORDER BY closes LIMIT {_CLOSED_TOGETHER}"
            for (group,) in (
                run(due, (_SEALED, float("inf"))).fetchall() or run(due, (_OPEN, until)).fetchall()
            ):
                spaces, frame = run("SELECT spaces, frame FROM groups WHERE id = ?", (group,)).fetchone()
                message = LOCAL_WIRE.decode(frame)
                forms.add(
                    (
                        spaces,
                        *(np.shape(message.arrays.get(f"0/{n}", ()))[1:] for n in ("samples", "carries")),
                    )
                )
                if len(forms) > 1 or len(own) >= _CLOSED_TOGETHER:
                    break
                run("UPDATE groups SET state = ? WHERE id = ?", (_SEALED, group))
                groups.append(group)
                rows = (
                    "SELECT place, coalesce(reward, ?), own FROM decisions WHERE parent = ? AND NOT replaced"
                )
                if found := run(f"{rows} ORDER BY place", (self._config.default, group)).fetchall():
                    places, rewards, ours = zip(*found, strict=True)
                    batch = read_own_batch(message, spaces_from_text(spaces))
                    batch = (
                        batch
                        if len(places) == len(batch)
                        else batch.select(np.isin(np.arange(len(batch)), places))
                    )
                    batches.append(attrs.evolve(batch, rewards=np.array(rewards, np.float32)))
                    own += ours
        return groups, batches, own

    def close(self) -> None:
        with self._lock:
            self._db.close()


def closed_experience(policy: str, batch: Batch, versions: Any = None) -> Experience:
    """Closed decisions as episodes. For a learner they get other `versions`, since their lag counts from now."""
    if versions is not None:
        batch = attrs.evolve(
            batch, versions=versions.astype(np.int64), model_ids=np.zeros(len(batch), np.int64)
        )
    return Experience({policy: batch}, len(batch), batch.rewards.tolist())
