"""The sink that writes a file for each trajectory, as the Rust crates do."""

import os
from pathlib import Path

from relayrl_core import Trajectory, atomic_path, sync_folder
from relayrl_sink_files import ArrowConfig, CsvConfig
from relayrl_sink_files.disk import reading, write_rows, writing
from relayrl_sink_files.encoding import Clock, encode
from relayrl_sink_files.ids import Digests, digest_of
from relayrl_sink_files.names import JOURNAL, PACKED, digest_in, single_name
from relayrl_sink_files.retention import Retention


class SingleSink:
    def __init__(self, folder: Path, suffix: str, config: CsvConfig | ArrowConfig) -> None:
        self._folder, self._suffix = folder, suffix
        self._retention = Retention(folder, suffix, config.keep_gigabytes, config.keep_days)
        with writing(folder):
            self._retention.apply()
        self._clock = Clock()
        self._stored = _find_stored(folder, suffix)
        self._unsynced = False

    def has(self, digest: bytes) -> bool:
        return digest in self._stored

    def write(self, trajectory: Trajectory) -> None:
        digest = digest_of(trajectory.id)
        if digest in self._stored:
            return
        block = encode(trajectory, self._clock())
        target = self._folder / single_name(block.actor_id, len(block.aux), digest, self._suffix)
        with writing(target):
            self._folder.mkdir(parents=True, exist_ok=True)
            # If it exists, another process has stored this very trajectory.
            if not target.exists():
                with atomic_path(target) as partial:
                    write_rows(partial, self._suffix, block)
                self._retention.note(target)
            if self._retention.apply():
                self._stored = _find_stored(self._folder, self._suffix)
        self._stored.add(digest)
        self._unsynced = True

    def flush(self) -> None:
        if self._unsynced:
            with writing(self._folder):
                self._folder.mkdir(parents=True, exist_ok=True)
                sync_folder(self._folder)
            self._unsynced = False

    def close(self) -> None:
        self.flush()
        with writing(self._folder):
            self._retention.apply(afresh=True)


def _find_stored(folder: Path, suffix: str) -> Digests:
    with reading(folder):
        names = os.listdir(folder)  # noqa: PTH208 (Names alone are much quicker.)
    if suffix == ".arrow" and any(name == JOURNAL or PACKED.fullmatch(name) for name in names):
        from relayrl_sink_files.packed_folder import PackedFolder

        packed = PackedFolder(folder)
        with packed.locked():
            packed.pack_journal()
        return packed.stored
    stored = Digests()
    stored.add(b"".join(digest_in(name) for name in names if name.endswith(suffix)))
    return stored
