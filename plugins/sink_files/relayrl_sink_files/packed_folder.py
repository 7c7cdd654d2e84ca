"""A folder of packed Arrow files, with the one journal that all its writers share under a lock."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from relayrl_core import RelayError, atomic_path, sync_folder
from relayrl_sink_files import arrow_file, journal
from relayrl_sink_files.disk import writing
from relayrl_sink_files.encoding import Clock
from relayrl_sink_files.ids import DIGEST_BYTES, Digests
from relayrl_sink_files.names import JOURNAL, LOCK, PACKED, digest_in, packed_name

_LOCK_SECONDS = 60


class PackedFolder:
    """Call the other methods within `locked`. Only there are `stored`, `count` and `size` up to date."""

    def __init__(self, folder: Path, on_packed: Callable[[Path], None] = lambda _: None) -> None:
        self._on_packed = on_packed
        self.stored = Digests()
        self.count = 0
        """Trajectories in the journal."""
        self.size = 0
        """The journal's bytes, up to the end of its last whole frame. 0 if there is no journal."""
        self._folder, self._path = folder, folder / JOURNAL
        self._lock = filelock.FileLock(folder / LOCK, thread_local=False)
        self._clock = Clock()
        self._stamp = self._newest = 0
        self._indexed: set[str] = set()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with writing(self._path):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=_LOCK_SECONDS, poll_interval=0.002)
            except filelock.Timeout:
                raise RelayError(
                    f"{self._folder}: another process has kept this folder locked for {_LOCK_SECONDS} "
                    "seconds. End that process, or give each its own directory."
                ) from None
            try:
                self._catch_up()
                yield
            finally:
                self._lock.release()

    def forget(self) -> None:
        """Indexes the folder anew, which frees the memory for the ids in deleted files."""
        self.stored, self._indexed, self._stamp = Digests(), set(), 0
        self._catch_up()

    def _catch_up(self) -> None:
        """Learns what other processes have stored since the last time, dead ones included."""
        if not self._path.exists():
            self._index_files()
            self._stamp = self.size = self.count = 0
            return
        with self._path.open("rb") as file:
            stamp = journal.read_stamp(file, self._path)
            if stamp != self._stamp:
                self._index_files()
                self._stamp, self.size, self.count = stamp, journal.START, 0
            frames, self.size = journal.read_frames(file, self._path, self.size)
        self._count_in(b"".join(frame.digests for frame in frames))
        if (self._folder / packed_name(stamp)).exists():
            # Its writer stopped between packing the journal and removing it.
            self._remove_journal()

    def _index_files(self) -> None:
        digests, names = [], []
        for name in os.listdir(self._folder):  # noqa: PTH208 (Names alone are much quicker.)
            if match := PACKED.fullmatch(name):
                self._newest = max(self._newest, int(match[1]))
                if name not in self._indexed:
                    digests.append(arrow_file.read_digests(self._folder / name))
                    names.append(name)
            elif name.endswith(".arrow"):
                if (digest := digest_in(name)) and digest not in self.stored:
                    digests.append(digest)
            elif name.startswith((".trajectories_", f".{JOURNAL}.")) and name.endswith(".partial"):
                # These are written under the lock, which we hold, so their writer is dead.
                (self._folder / name).unlink(missing_ok=True)
        self.stored.add(b"".join(digests))
        self._indexed.update(names)

    def _count_in(self, digests: bytes) -> None:
        self.stored.add(digests)
        self.count += len(digests) // DIGEST_BYTES

    def _remove_journal(self) -> None:
        self._path.unlink()
        self._stamp = self.size = self.count = 0

    def start_journal(self) -> None:
        stamp = self._clock(after=self._newest)
        self._stamp, self.size, self.count = stamp, journal.create(self._path, stamp), 0
        sync_folder(self._folder)

    def append(self, frame: journal.Frame) -> None:
        if not self.size:
            self.start_journal()
        self.size = journal.append(self._path, self.size, frame)
        self._count_in(frame.digests)

    def pack_journal(self) -> None:
        """Turns the journal, if there is one, into an Arrow file."""
        if self.count:
            frames = journal.read(self._path).frames
            digests = b"".join(frame.digests for frame in frames)
            target = self._folder / packed_name(self._stamp)
            with writing(target), atomic_path(target) as partial:
                arrow_file.write_streams(partial, (frame.stream for frame in frames), digests)
            sync_folder(self._folder)
            self._on_packed(target)
            self._indexed.add(target.name)
            self._newest = max(self._newest, self._stamp)
        if self.size:
            self._remove_journal()
