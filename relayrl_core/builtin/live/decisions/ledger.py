"""Open decisions, and the rewards that are matched to them.

A reward belongs to the last decision that was made under its key before it was given. The two are matched
only when the decision closes, so the order in which processes deliver them makes no difference.
"""

import contextlib
import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from relayrl_core import LOCAL_WIRE, Batch, Columns, Experience, Flags, Spaces
from relayrl_core.builtin.live.decisions.ledger_file import DELIVERED, OPEN, SEALED, DamageError, LedgerFile
from relayrl_core.builtin.live.link.payloads import experience_message, read_own_batch
from relayrl_core.builtin.live.tables import RewardsConfig

FILE_NAME = "decisions.sqlite"
_CLOSED_TOGETHER, _FORGOTTEN_TOGETHER, _MOST_VARIABLES = 256, 512, 999
_SECONDS_TO_RESEND, _SECONDS_TO_MATCH, _SECONDS_TO_REMEMBER = 10.0, 60.0, 600.0
_NEVER = float("inf")
_OF_KEY = "FROM decisions JOIN groups ON id = parent WHERE key = ?"
_LAST_BY = f"{_OF_KEY} AND made <= ? ORDER BY made DESC LIMIT 1"
_WARNINGS = {
    "late_rewards": "%d rewards came after their decisions had closed, and are lost. Raise rewards.window_seconds.",
    "unmatched_rewards": "%d rewards have found no decision with their key, and are lost. Check the keys.",
}
_log = logging.getLogger("relayrl")
T = TypeVar("T")


class _Closing(NamedTuple):
    """A row of the table `decisions`. `seen` is the digest of its observation."""

    place: int
    key: bytes
    made: int
    seen: int
    own: int
    reward: float | None


def _stored(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _digests(columns: Columns, candidates: str | None = None) -> list[int]:
    """A digest of each row. `candidates` is the path of a column whose rows differ in size."""
    plain = [column for path, column in columns.items() if path != candidates]
    rows = np.hstack([np.ascontiguousarray(c).reshape(len(c), -1).view(np.uint8) for c in plain])
    digests = list(map(zlib.crc32, rows))
    if candidates is None:
        return digests
    return [
        zlib.crc32(each.tobytes(), digest) for each, digest in zip(columns[candidates], digests, strict=True)
    ]


def _choice_digests(batch: Batch) -> list[int]:
    """A digest of each action, together with the options that its mask forbade."""
    if batch.masks is None:
        return _digests(batch.actions)
    forbidden = (np.flatnonzero(~mask).tobytes() for mask in batch.masks)
    return list(map(zlib.crc32, forbidden, _digests(batch.actions)))


def _checksum(spaces: str, frame: bytes) -> int:
    return zlib.crc32(frame, zlib.crc32(spaces.encode()))


def _reward_checksum(reward: Any, given: Any) -> int:
    """SQLite may give a whole float back as an integer, and a damaged one as anything."""
    return zlib.crc32(repr((reward + 0.0 if isinstance(reward, int | float) else reward, given)).encode())


def _read_group(spaces: str, frame: bytes, checksum: int | None) -> Batch:
    """Raises any kind of exception if the group is damaged. A group of format version 1 has no checksum."""
    if checksum not in (None, _checksum(spaces, frame)):
        raise ValueError("its checksum is wrong")
    return read_own_batch(LOCAL_WIRE.decode(frame), Spaces.from_text(spaces))


def _count(database: sqlite3.Connection, name: str, change: int) -> None:
    if change:
        add = (
            "INSERT INTO counts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"
        )
        database.execute(add, (name, change))


def _owner(database: sqlite3.Connection, key: bytes, given: int) -> Any:
    """The state of the decision that a reward belongs to, and when that decision's own reward was given."""
    return (
        database.execute(f"SELECT state, given {_LAST_BY}", (key, given)).fetchone()
        or database.execute(f"SELECT state, given {_OF_KEY} ORDER BY made LIMIT 1", (key,)).fetchone()
        or (None, None)
    )


class Ledger:
    """Without a `path` the file is temporary. Any thread may use a ledger, and several processes may share the file."""

    def __init__(self, path: Path | None, config: RewardsConfig) -> None:
        import filelock  # It is slow to import.

        self._config, self._file = config, LedgerFile(path)
        self._closer: Any = threading.Lock() if path is None else filelock.FileLock(f"{path}.lock")
        self.counts = dict.fromkeys(("open_decisions", *_WARNINGS), 0)
        self.counts |= self._file.change(self._read_counts)
        # Close nothing for a moment: rewards that were sent while no process had this ledger are about to be
        # sent again.
        pause = min(config.window_seconds, _SECONDS_TO_RESEND) if self.counts["open_decisions"] else 0
        self._paused_until = time.time() + pause

    def _read_counts(self, database: sqlite3.Connection) -> dict[str, int]:
        rows = database.execute("SELECT name, value FROM counts WHERE typeof(value) = 'integer'")
        return {name: value for name, value in rows if name in self.counts}

    def _change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        result, counts = self._file.change(lambda database: (work(database), self._read_counts(database)))
        before, self.counts = self.counts, self.counts | counts
        for name, warning in _WARNINGS.items():
            if self.counts[name].bit_length() > before[name].bit_length():
                _log.warning(warning, self.counts[name])
        return result

    def _within_window(self, made: int, later: float) -> bool:
        return later - made < self._config.window_seconds * 1e9

    def find_open(self, key: str, observations: Columns, spaces: Spaces) -> tuple[Batch, int] | None:
        """The key's last decision, as a batch and a row of it, if it is open and was made for these observations."""
        last = self._file.look_up(f"SELECT id, place, seen, closes {_LAST_BY}", _stored(key), _NEVER)
        if last is None or [last[2]] != _digests(observations, spaces.observations.candidates):
            return None
        query = f"SELECT spaces, frame, checksum FROM groups WHERE id = ? AND state = {OPEN}"
        with contextlib.suppress(Exception):  # A damaged group is reported later, when it closes.
            if max(last[3], self._paused_until) > time.time() and (
                group := self._file.look_up(query, last[0])
            ):
                return _read_group(*group), last[1]
        return None

    def check_writable(self) -> None:
        """Writes about as much as a few decisions take, as a group that is forgotten at the next closing."""
        filler = f"INSERT INTO groups (state, closes, frame) VALUES ({DELIVERED}, 0, zeroblob(65536))"
        self._change(lambda database: database.execute(filler).rowcount)

    def add(self, experience: Experience, own: Flags) -> None:
        """`own` marks the decisions of the learner's models. A decision or a reward that is a repeat is ignored."""

        def work(database: sqlite3.Connection) -> None:
            for batch in experience.batches.values():
                self._open(database, batch, experience, own)
            for key, given, reward in experience.rewards:
                self._reward(database, _stored(key), given, reward)

        self._change(work)

    def _open(self, database: sqlite3.Connection, batch: Batch, experience: Experience, own: Flags) -> None:
        run, spaces = database.execute, batch.spaces.text
        frame = LOCAL_WIRE.encode(experience_message(Experience({"": batch}, len(batch))))
        group = (OPEN, time.time() + self._config.window_seconds, spaces, frame, _checksum(spaces, frame))
        parent = run("INSERT INTO groups VALUES (NULL, ?, ?, ?, ?, ?)", group).lastrowid
        keys, times = [_stored(key) for key, _ in experience.decisions], [t for _, t in experience.decisions]
        seen = _digests(batch.observations, batch.spaces.observations.candidates)
        columns = (keys, times, seen, _choice_digests(batch), own.tolist())
        rows = [(parent, place, *row) for place, row in enumerate(zip(*columns, strict=True))]
        insert = "INSERT INTO decisions (parent, place, key, made, seen, chosen, own) VALUES (?,?,?,?,?,?,?)"
        known = f"SELECT 1 FROM decisions WHERE key IN ({','.join('?' * len(keys))}) LIMIT 1"
        if len(set(keys)) == len(keys) <= _MOST_VARIABLES and not run(known, keys).fetchone():
            opened = database.executemany(insert, rows).rowcount
        else:
            opened = sum(
                run(insert, row).rowcount for row in rows if not self._is_repeat(database, *row[2:6])
            )
        _count(database, "open_decisions", opened)

    def _is_repeat(self, database: sqlite3.Connection, key: bytes, made: int, seen: int, chosen: int) -> bool:
        """Whether this decision was delivered before, or is a retry that got the answer of an open one."""
        last = database.execute(f"SELECT made, state, seen, chosen {_LAST_BY}", (key, made)).fetchone()
        return last is not None and (
            last[0] == made or (last[1:] == (OPEN, seen, chosen) and self._within_window(last[0], made))
        )

    def _reward(self, database: sqlite3.Connection, key: bytes, given: int, reward: float) -> None:
        state, rewarded = _owner(database, key, given)
        if isinstance(rewarded, int) and rewarded >= given:
            return
        # A late reward is kept too: it may belong to a newer decision, which another process has yet to deliver.
        late = state not in (None, OPEN)
        seconds = max(self._config.window_seconds, _SECONDS_TO_REMEMBER if late else _SECONDS_TO_MATCH)
        row = (key, given, reward, time.time() + seconds, late, _reward_checksum(reward, given))
        if database.execute("INSERT OR IGNORE INTO rewards VALUES (?, ?, ?, ?, ?, ?)", row).rowcount:
            _count(database, "late_rewards", late)

    def end_rewarded_windows(self) -> None:
        """Ends the window of each group whose decisions all have a reward, so that the group closes next."""
        unrewarded = """SELECT 1 FROM decisions AS d WHERE parent = id AND reward IS NULL AND NOT replaced
            AND NOT EXISTS (SELECT 1 FROM rewards WHERE key = d.key AND given >= d.made)"""
        update = (
            f"UPDATE groups SET closes = min(closes, ?) WHERE state = {OPEN} AND NOT EXISTS ({unrewarded})"
        )
        self._change(lambda database: database.execute(update, (time.time() - 1,)).rowcount)

    def close_some(self, until: float, deliver: Callable[[Batch, Flags], None]) -> bool:
        """Closes the first few decisions whose windows ended by the Unix time `until`. False if there were none.

        `deliver` gets the decisions with their rewards and `own`, and must store them safely. After a failure or a kill
        the decisions come again with the same ids and rewards.
        """
        if time.time() < self._paused_until and until != _NEVER:
            return False
        try:
            self._closer.acquire(**{} if self._file.path is None else {"blocking": False})
        except TimeoutError:  # Another process is closing decisions.
            return False
        try:
            groups, batches, own = self._change(lambda database: self._seal(database, until))
            if batches:
                deliver(Batch.concatenate(batches), np.array(own, bool))
            if groups:
                self._change(lambda database: self._mark_delivered(database, groups))
            return bool(groups)
        finally:
            self._closer.release()

    def _mark_delivered(self, database: sqlite3.Connection, groups: list[int]) -> None:
        for group in groups:
            database.execute("UPDATE groups SET state = ?, frame = NULL WHERE id = ?", (DELIVERED, group))
            held = "SELECT count(*) FROM decisions WHERE parent = ? AND NOT replaced"
            _count(database, "open_decisions", -database.execute(held, (group,)).fetchone()[0])

    def _forget(self, database: sqlite3.Connection) -> None:
        """Drops the rewards that no decision has taken, and the groups that were delivered long ago."""
        run, now, window = database.execute, time.time(), self._config.window_seconds
        expired = f"SELECT key, given, late FROM rewards WHERE expires < ? LIMIT {_FORGOTTEN_TOGETHER}"
        for key, given, late in run(expired, (now,)).fetchall():
            if _owner(database, key, given)[0] == OPEN:
                run("UPDATE rewards SET expires = ? WHERE key = ? AND given = ?", (now + window, key, given))
            else:
                run("DELETE FROM rewards WHERE key = ? AND given = ?", (key, given))
                _count(database, "unmatched_rewards", not late)
        old = f"SELECT id FROM groups WHERE state = ? AND closes < ? LIMIT {_FORGOTTEN_TOGETHER}"
        for group in run(old, (DELIVERED, now - max(window, _SECONDS_TO_REMEMBER))).fetchall():
            run("DELETE FROM decisions WHERE parent = ?", group)
            run("DELETE FROM groups WHERE id = ?", group)

    def _seal(self, database: sqlite3.Connection, until: float) -> tuple[list[int], list[Batch], list[int]]:
        """The groups that are due and can be joined in one batch, their batches, and `own`."""
        run, groups, batches, own, forms = database.execute, [], [], list[int](), set()
        self._forget(database)
        due = f"SELECT id, state FROM groups WHERE state = ? AND closes <= ? ORDER BY closes LIMIT {_CLOSED_TOGETHER}"
        for group, state in run(due, (SEALED, _NEVER)).fetchall() or run(due, (OPEN, until)).fetchall():
            stored = "SELECT spaces, frame, checksum FROM groups WHERE id = ? AND state = ?"
            if (record := run(stored, (group, state)).fetchone()) is None:
                raise DamageError(f"record {group} does not match its index")
            try:
                batch = _read_group(*record)
                forms.add(
                    (record[0], *(getattr(each, "shape", ())[1:] for each in (batch.samples, batch.carries)))
                )
                if len(forms) > 1 or len(own) >= _CLOSED_TOGETHER:
                    break
                if state == OPEN:
                    self._settle(database, group)
                rows = (
                    "SELECT place, coalesce(reward, ?), own FROM decisions WHERE parent = ? AND NOT replaced"
                )
                if found := run(f"{rows} ORDER BY place", (self._config.default, group)).fetchall():
                    places, rewards, ours = zip(*found, strict=True)
                    if len(places) != len(batch):
                        batch = batch.select(np.isin(np.arange(len(batch)), places))
                    batches.append(
                        attrs.evolve(batch, rewards=np.array(rewards, np.float32).reshape(len(batch)))
                    )
                    own += map(bool, ours)
            except (sqlite3.Error, MemoryError):
                raise
            except Exception as cause:
                self._skip(database, group, cause)
            run("UPDATE groups SET state = ? WHERE id = ?", (SEALED, group))
            groups.append(group)
        return groups, batches, own

    def _skip(self, database: sqlite3.Connection, group: int, cause: Exception) -> None:
        keys = [
            key
            for (key,) in database.execute(
                "SELECT CAST(key AS TEXT) FROM decisions WHERE parent = ?", (group,)
            )
        ]
        _log.error(
            "%s: record %d is damaged (%s). Its %d decisions are skipped: %.500s",
            *(self._file.path, group, cause, len(keys), keys),
        )

    def _settle(self, database: sqlite3.Connection, group: int) -> None:
        """Fixes each decision's reward. A decision without a reward is dropped if a retry got another answer."""
        run = database.execute
        concerned = f"""SELECT {", ".join(_Closing._fields)} FROM decisions AS d WHERE parent = ? AND NOT replaced
            AND (EXISTS (SELECT 1 FROM rewards WHERE key = d.key)
            OR EXISTS (SELECT 1 FROM decisions WHERE key = d.key AND made > d.made))"""
        for row in map(_Closing._make, run(concerned, (group,)).fetchall()):
            following = "SELECT made, seen FROM decisions WHERE key = ? AND made > ? ORDER BY made LIMIT 1"
            until, seen_next = run(following, (row.key, row.made)).fetchone() or (_NEVER, None)
            this = f"WHERE parent = {group} AND place = ?"
            reward, given, checksum = self._take_rewards(database, row, until) or (None, None, None)
            # A reward from a file of format version 1 has no checksum.
            if damaged := checksum not in (None, _reward_checksum(reward, given)):
                _log.error(
                    "%s: the reward for %r is damaged. That decision is skipped.", self._file.path, row.key
                )
            is_retried = row.reward is None and seen_next == row.seen and self._within_window(row.made, until)
            if given is not None and not damaged:
                run(f"UPDATE decisions SET reward = ?, given = ? {this}", (reward, given, row.place))
            elif damaged or is_retried:
                run(f"UPDATE decisions SET replaced = 1 {this}", (row.place,))
                _count(database, "open_decisions", -1)

    def _take_rewards(
        self, database: sqlite3.Connection, row: _Closing, until: float
    ) -> tuple[float, int, int | None] | None:
        """Removes the rewards given before the key's next decision. Returns the last one, its time and checksum."""
        # A key's first decision also takes the rewards dated before it, since machines' clocks differ.
        earlier = database.execute(
            "SELECT 1 FROM decisions WHERE key = ? AND made < ? LIMIT 1", (row.key, row.made)
        )
        span = (row.key, row.made if earlier.fetchone() else -_NEVER, until, row.made)
        its = "FROM rewards WHERE key = ? AND given >= ? AND given < ? AND (given >= ? OR NOT late)"
        found = database.execute(
            f"SELECT reward, given, checksum, late {its} ORDER BY given", span
        ).fetchall()
        if not found:
            return None
        database.execute(f"DELETE {its}", span)
        _count(database, "late_rewards", -sum(late for *_, late in found))
        return found[-1][0], found[-1][1], found[-1][2]

    def close(self) -> None:
        self._file.close()


def closed_experience(policy: str, batch: Batch, versions: Any = None) -> Experience:
    """Closed decisions as episodes. A learner's copy gets new `versions`, since their lag counts from now."""
    if versions is not None:
        batch = attrs.evolve(
            batch, versions=versions.astype(np.int64), model_ids=np.zeros(len(batch), np.int64)
        )
    return Experience({policy: batch}, len(batch), batch.rewards.tolist())
