"""Steps that clients chose themselves: each numbered upload is stored before it is answered, and once."""

import collections
import contextlib
import logging
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from relayrl_core import SOLE_POLICY, Experience, InputError, RelayError
from relayrl_core.builtin.live.agent.outputs import Outputs
from relayrl_core.builtin.live.agent.packing import Resent
from relayrl_core.builtin.live.link.payloads import Schema, experience_message, read_experience

FILE_NAME = "agent-uploads.sqlite"
_VERSION = 1
_SECONDS_TO_REMEMBER, _SECONDS_BETWEEN_SWEEPS = 30 * 24 * 3600, 3600
_MOST_SETTLED = 100_000


class UploadNumbers:
    """The number of each client's last stored upload, in a file that survives a kill."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._swept_at = path, 0.0
        with self._explaining():
            try:
                self._open()
            except sqlite3.DatabaseError as cause:
                if path is None or isinstance(cause, sqlite3.OperationalError):
                    raise
                self._database.close()
                kept = path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
                logging.getLogger("relayrl").error("%s is damaged (%s), and is now %s.", path, cause, kept)
                self._open()

    def _open(self) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(self._path or ":memory:", check_same_thread=False)
        if self._database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("it fails its check")
        if (version := self._database.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
            raise RelayError(f"{self._path} has format version {version}. Upgrade relayrl-core.")
        # With these settings a commit survives a kill without waiting for the disk.
        self._database.executescript(f"""
            PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE; PRAGMA user_version = {_VERSION};
            CREATE TABLE IF NOT EXISTS clients (name TEXT PRIMARY KEY, number INTEGER, time REAL);
        """)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as cause:
            raise RelayError(f"{self._path}: the numbers of uploads cannot be kept ({cause}).") from cause

    def last(self, client: str) -> int:
        with self._explaining():
            found = self._database.execute("SELECT number FROM clients WHERE name = ?", (client,)).fetchone()
        return int(found[0]) if found else 0

    def note(self, client: str, number: int) -> None:
        now = time.time()
        with self._explaining(), self._database:
            self._database.execute("REPLACE INTO clients VALUES (?, ?, ?)", (client, number, now))
            if now > self._swept_at + _SECONDS_BETWEEN_SWEEPS:
                self._database.execute("DELETE FROM clients WHERE time < ?", (now - _SECONDS_TO_REMEMBER,))
                self._swept_at = now

    def close(self) -> None:
        self._database.close()


class Uploads:
    """An upload goes to the sinks, then to the learner's queue, and then its number is noted.

    After a kill or a failure between those, its client sends it again. A file sink stores an id only once,
    and the learner is told to look for repeats in any upload that could be one.
    """

    def __init__(self, outputs: Outputs, path: Path | None) -> None:
        self._outputs, self.numbers = outputs, UploadNumbers(path)
        self._settled: set[str] = set()
        """The clients whose last upload this process has stored whole, so that their next one is surely new."""
        self._given_to_sinks: dict[str, int] = {}
        """By client, an upload that failed after the sinks had got it. They keep what they could not write."""
        self._unwritten: collections.deque[Any] = collections.deque()

    def add(self, client: str, number: int, parts: Sequence[Experience]) -> None:
        if number <= self.numbers.last(client):
            return
        for part in parts:
            self._check(part)
        is_new = client in self._settled
        self._settled.discard(client)
        if sinks := self._outputs.routers.sinks:
            again, self._given_to_sinks[client] = self._given_to_sinks.get(client) == number, number
            sinks.write(() if again else (t for part in parts for t in part.trajectories()), self._unwritten)
            sinks.flush()
        if (learner := self._outputs.learner) is not None:
            learner.put_on_disk(parts if is_new else [Resent.of(part) for part in parts])
        self.numbers.note(client, number)
        self._given_to_sinks.pop(client, None)
        if len(self._settled) >= _MOST_SETTLED:
            self._settled.clear()
        self._settled.add(client)
        for part in parts:
            self._outputs.count_experience(part)

    def _check(self, part: Experience) -> None:
        """Makes the learner's checks here. A frame that the learner refused would hold up every client's steps."""
        batch, learner = part.batches[SOLE_POLICY], self._outputs.learner
        if learner is not None and len(batch) > learner.frame_steps:
            raise InputError(
                f"there are {len(batch)} steps, and at most {learner.frame_steps} fit in an upload"
            )
        schema = Schema(batch.spaces, 0, 0 if batch.carries is None else batch.carries.shape[1])
        read_experience(experience_message(part), {SOLE_POLICY: schema})
