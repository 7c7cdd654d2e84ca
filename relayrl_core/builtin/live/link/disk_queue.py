"""Keeps experience on disk until it is acknowledged, and adopts what dead processes have left."""

import collections
import contextlib
import json
import logging
import queue
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, NamedTuple

from relayrl_core import LOCAL_WIRE, ConfigError, Experience, InputError, Message, ThrottledLog
from relayrl_core.builtin.live.link.outbox import Item, Outbox
from relayrl_core.builtin.live.link.payloads import experience_message
from relayrl_core.builtin.live.link.queue_file import SUFFIX, QueueFile, Row

_SECONDS_TO_GATHER, _SECONDS_TO_ADOPT = 0.05, 1.0
_log = logging.getLogger("relayrl")


class Stored(NamedTuple):
    """A frame in a file, or in memory if the frame could not be written."""

    place: QueueFile | bytes
    row: Row
    adopted: bool = False


class DiskQueue(Generic[Item]):
    """A thread moves items from `waiting` to a file, as frames that `pack` makes. The link sends from there."""

    def __init__(
        self,
        folder: Path,
        task: dict[str, Any],
        waiting: Outbox[Item],
        pack: Callable[[Iterator[Item]], tuple[Message, int]],
    ) -> None:
        self.folder, self._task = folder.absolute(), json.dumps(task)
        self._waiting, self._pack = waiting, pack
        try:
            self.made = [parent for parent in self.folder.parents if not parent.exists()]
            """The parent folders that were made for the queue."""
            self._own = self._create()
        except (OSError, sqlite3.Error) as cause:
            raise ConfigError(
                f"{folder}: the queue cannot be kept there ({cause}). Change agent.queue_directory."
            ) from cause
        self._files = {self._own.path: self._own}
        self._sent: collections.deque[Stored] = collections.deque()
        self._acknowledged, self._log_failure = 0, ThrottledLog(logging.ERROR)
        self._unusable: set[Path] = set()
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._postponed: set[Path] = set()
        self._hurried: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.bytes = self.pieces = 0
        """The size of the frames that are not yet acknowledged, and the number of pieces in them."""
        self.unstored_frames = 0
        """How many frames the disk has ever refused."""

    def _create(self) -> QueueFile:
        path = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}{SUFFIX}"
        # Another agent that is ending may remove the empty folder just now, so there is a second try.
        with contextlib.suppress(FileNotFoundError):
            self.folder.mkdir(parents=True, exist_ok=True)
            return QueueFile(path, self._task)
        self.folder.mkdir(parents=True, exist_ok=True)
        return QueueFile(path, self._task)

    def disown(self) -> None:
        """For a fork, which must leave the files to its parent."""
        for file in self._files.values():
            file.disown()

    def hurry(self) -> None:
        """Wakes the queue's thread. Unlike setting an Event, this is safe where a signal's handler may raise."""
        if self._hurried.empty():
            self._hurried.put(None)

    def start(self, outbox: Outbox[Stored], put: Callable[[Stored], None]) -> None:
        self._outbox, self._put = outbox, put
        self.work(adopt=True)
        threading.Thread(target=self._run, name="relayrl-queue", daemon=True).start()

    def _run(self) -> None:
        adopted = time.monotonic()
        while not self._closing.is_set():
            with contextlib.suppress(queue.Empty):
                self._hurried.get(timeout=_SECONDS_TO_GATHER)
            if adopt := time.monotonic() > adopted + _SECONDS_TO_ADOPT:
                adopted = time.monotonic()
            try:
                self.work(adopt)
            except Exception as cause:
                self._warn(cause)

    def work(self, adopt: bool = False) -> None:
        """Stores the waiting items and deletes acknowledged frames. With `adopt`, takes over dead agents' files."""
        with self._lock:
            if self._closing.is_set():
                return
            goal = self._waiting.added
            while self._waiting.acknowledged < goal:
                message, count = self._pack(self._waiting.peek())
                frame = LOCAL_WIRE.encode(message)
                try:
                    self._send(Stored(self._own, self._own.add(frame, count)))
                except sqlite3.Error as cause:
                    self._warn(cause)
                    self.unstored_frames += 1
                    self._send(Stored(frame, Row(0, count, len(frame))))
                self._waiting.acknowledge(count)
            self._release()
            if adopt:
                self._adopt()

    def _warn(self, cause: Exception) -> None:
        self._log_failure(
            "%s: cannot be written (%s), so a kill would lose new steps.", self._own.path, cause
        )

    def _send(self, stored: Stored) -> None:
        self._sent.append(stored)
        self.bytes, self.pieces = self.bytes + stored.row.size, self.pieces + stored.row.pieces
        self._put(stored)

    def _release(self) -> None:
        numbers = collections.defaultdict(list)
        while self._acknowledged < self._outbox.acknowledged:
            place, row, _ = self._sent.popleft()
            self._acknowledged += 1
            self.bytes, self.pieces = self.bytes - row.size, self.pieces - row.pieces
            if isinstance(place, QueueFile):
                numbers[place].append(row.number)
        for file, done in numbers.items():
            try:
                file.remove(done)
            except sqlite3.Error as cause:
                # The rows stay in the file and are sent again later. The receiver drops them as duplicates.
                self._warn(cause)
            if not file.held and file is not self._own:
                self._files.pop(file.path).close()

    def _adopt(self) -> None:
        for path in sorted(set(self.folder.glob(f"*{SUFFIX}")) - self._files.keys() - self._unusable):
            try:
                file = QueueFile(path, self._task)
            except TimeoutError:
                continue
            except (OSError, sqlite3.OperationalError) as cause:  # Such as a full disk, which is no damage.
                if path not in self._postponed:
                    self._postponed.add(path)
                    _log.warning("%s cannot be opened now (%s), and is tried every second.", path, cause)
                continue
            except sqlite3.Error as cause:
                self._unusable.add(path)
                _log.warning("%s cannot be delivered (%s), and is left as it is.", path, cause)
                continue
            if not file.rows:
                file.close()
                continue
            _log.info(
                "Delivering %d trajectories that were left in %s.", sum(r.pieces for r in file.rows), path
            )
            self._files[path] = file
            for row in file.rows:
                self._send(Stored(file, row, adopted=True))

    @staticmethod
    def read(unsent: Iterator[Stored]) -> tuple[Message, int]:
        """Reads the next frame as a message. The link's thread calls this as its `pack`."""
        place, row, adopted = next(unsent)
        try:
            message = LOCAL_WIRE.decode(place if isinstance(place, bytes) else place.read(row.number))
        except (sqlite3.Error, InputError) as cause:
            assert isinstance(place, QueueFile)
            _log.error(
                "%s: record %d is damaged (%s), and its %d trajectories are skipped.",
                place.path,
                row.number,
                cause,
                row.pieces,
            )
            return experience_message(Experience({}, 0)), 1
        # The file's last owner may have died after the learner took this frame, but before the acknowledgement came.
        message.fields["again"] = adopted or message.fields.get("again", False)
        return message, 1

    @property
    def is_durable(self) -> bool:
        """Whether all that is unacknowledged is on disk."""
        with self._lock:
            return not self._waiting and not any(isinstance(stored.place, bytes) for stored in self._sent)

    def close(self) -> None:
        """Call this after the link has ended. Frames that are still unacknowledged stay on disk for the next agent."""
        with self._lock:
            self.work()
            self._closing.set()
            self.hurry()
            while self._files:
                self._files.popitem()[1].close()
