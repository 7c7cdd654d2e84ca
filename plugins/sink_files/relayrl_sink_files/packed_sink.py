"""The sink that packs many trajectories into each Arrow file."""

from pathlib import Path

from relayrl_core import Trajectory
from relayrl_sink_files import arrow_file
from relayrl_sink_files.encoding import Clock, encode
from relayrl_sink_files.ids import digest_of
from relayrl_sink_files.journal import Frame
from relayrl_sink_files.packed_folder import PackedFolder
from relayrl_sink_files.retention import Retention
from relayrl_sink_files.rows import Block

_HELD_BYTES = 4 << 20


class PackedSink:
    def __init__(
        self,
        folder: Path,
        trajectories_per_file: int,
        bytes_per_file: int,
        gigabytes: float | None = None,
        days: float | None = None,
    ) -> None:
        self._retention = Retention(folder, ".arrow", gigabytes, days)
        self._folder = PackedFolder(folder, self._retention.note)
        self._most, self._largest = trajectories_per_file, bytes_per_file
        self._clock = Clock()
        self._held: dict[bytes, tuple[Block, int]] = {}
        self._weight = 0
        with self._folder.locked():
            self._folder.seal()
            self._prune()

    def _prune(self, afresh: bool = False) -> None:
        if self._retention.apply(self._folder.size, afresh):
            self._folder.forget()

    def has(self, digest: bytes) -> bool:
        return digest in self._held or digest in self._folder.stored

    def write(self, trajectory: Trajectory) -> None:
        digest = digest_of(trajectory.id)
        if self.has(digest):
            return
        # Room is made first, so that a failing disk cannot make the sink hold more and more.
        if self._weight >= _HELD_BYTES or len(self._held) >= self._most:
            self.flush()
        block = encode(trajectory, self._clock())
        weight = block.weight
        self._held[digest] = block, weight
        self._weight += weight

    def flush(self) -> None:
        if self._held:
            with self._folder.locked():
                self._store()
                self._prune()

    def close(self) -> None:
        with self._folder.locked():
            self._store()
            self._folder.seal()
            self._prune(afresh=True)

    def _full(self, count: int, size: int) -> bool:
        return count >= self._most or (count > 0 and size >= self._largest)

    def _store(self) -> None:
        folder = self._folder
        # Another process, or a flush that failed half way, may have stored some already.
        waiting = [digest for digest in reversed(self._held) if digest not in folder.stored]
        while True:
            if self._full(folder.count, folder.size):
                folder.seal()
                # Finding this journal still there tells the next flush that it need not list the folder.
                folder.start_journal()
            if not waiting:
                break
            digests: list[bytes] = []
            blocks: list[Block] = []
            size = folder.size
            while waiting and not self._full(folder.count + len(digests), size):
                digests.append(waiting.pop())
                block, weight = self._held[digests[-1]]
                blocks.append(block)
                size += weight
            folder.append(Frame(b"".join(digests), arrow_file.to_stream(blocks)))
        self._held.clear()
        self._weight = 0
