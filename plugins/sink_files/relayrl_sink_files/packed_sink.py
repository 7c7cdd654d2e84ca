"""The sink that packs many trajectories into each Arrow file."""

import math
from pathlib import Path

from relayrl_core import Trajectory
from relayrl_sink_files import ArrowConfig, arrow_file
from relayrl_sink_files.encoding import Clock, encode
from relayrl_sink_files.ids import digest_of
from relayrl_sink_files.journal import Frame
from relayrl_sink_files.packed_folder import PackedFolder
from relayrl_sink_files.retention import Retention
from relayrl_sink_files.rows import Block

_HELD_BYTES = 4 << 20


class PackedSink:
    def __init__(self, folder: Path, config: ArrowConfig) -> None:
        self._retention = Retention(folder, ".arrow", config.keep_gigabytes, config.keep_days)
        self._folder = PackedFolder(folder, self._retention.note)
        self._most_trajectories = config.trajectories_per_file
        # Retention deletes whole files, so a file takes at most a quarter of the size to keep.
        self._most_bytes = min(
            config.megabytes_per_file * 2**20, (config.keep_gigabytes or math.inf) * 1e9 / 4
        )
        self._clock = Clock()
        self._held: dict[bytes, Block] = {}
        self._held_bytes = 0
        with self._folder.locked():
            self._folder.pack_journal()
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
        # Flush before taking the trajectory, so that a failing disk cannot make the sink hold ever more.
        if self._held_bytes >= _HELD_BYTES or len(self._held) >= self._most_trajectories:
            self.flush()
        self._held[digest] = block = encode(trajectory, self._clock())
        self._held_bytes += block.nbytes

    def flush(self) -> None:
        if self._held:
            with self._folder.locked():
                self._store()
                self._prune()

    def close(self) -> None:
        with self._folder.locked():
            self._store()
            self._folder.pack_journal()
            self._prune(afresh=True)

    def _full(self, count: int, size: int) -> bool:
        return count >= self._most_trajectories or (count > 0 and size >= self._most_bytes)

    def _store(self) -> None:
        folder = self._folder
        # Another process, or a flush that failed half way, may have stored some already.
        waiting = [digest for digest in reversed(self._held) if digest not in folder.stored]
        while True:
            if self._full(folder.count, folder.size):
                folder.pack_journal()
                # Finding this journal still there tells the next flush that it need not list the folder.
                folder.start_journal()
            if not waiting:
                break
            digests: list[bytes] = []
            size = folder.size
            while waiting and not self._full(folder.count + len(digests), size):
                digests.append(waiting.pop())
                size += self._held[digests[-1]].nbytes
            blocks = (self._held[digest] for digest in digests)
            folder.append(Frame(b"".join(digests), arrow_file.to_stream(blocks)))
        self._held.clear()
        self._held_bytes = 0
