"""Deletes a sink's oldest files, to keep its folder within a size and an age."""

import collections
import contextlib
import logging
import math
import os
import time
from pathlib import Path

from relayrl_sink_files.names import PACKED, number_in

_SECONDS_BETWEEN_LISTINGS = 60.0
_log = logging.getLogger("relayrl.sink_files")


def _is_own(name: str, suffix: str) -> bool:
    """A sink's file names end in nanoseconds or a 96-bit digest. Other files' numbers are far smaller."""
    if match := PACKED.fullmatch(name):
        return suffix == ".arrow" and int(match[1]) > 10**18
    return name.endswith(suffix) and number_in(name) >= 2**64


class Retention:
    def __init__(self, folder: Path, suffix: str, gigabytes: float | None, days: float | None) -> None:
        self._folder, self._suffix = folder, suffix
        self._most_bytes, self._most_seconds = (gigabytes or math.inf) * 1e9, (days or math.inf) * 86400
        self._has_limits = bool(gigabytes or days)
        self._files: collections.deque[tuple[float, str, int]] = collections.deque()
        self._size = self._deleted = 0
        self._listed = -math.inf

    def note(self, file: Path) -> None:
        """Counts a file that this process has just written."""
        if self._has_limits:
            self._files.append((time.time(), file.name, size := file.stat().st_size))
            self._size += size

    def apply(self, journal_bytes: int = 0, afresh: bool = False) -> bool:
        """Deletes what is due. True once so many files have gone that the sink should index the folder anew."""
        if not self._has_limits:
            return False
        if afresh or time.monotonic() > self._listed + _SECONDS_BETWEEN_LISTINGS:
            self._list()  # Other processes may share the folder.
        room, expired = self._most_bytes - journal_bytes, time.time() - self._most_seconds
        while self._files and (self._size > room or self._files[0][0] < expired):
            _, name, size = self._files.popleft()
            self._size, self._deleted = self._size - size, self._deleted + 1
            try:
                (self._folder / name).unlink(missing_ok=True)
            except OSError as cause:
                _log.warning(
                    "%s is due to be deleted, but cannot be (%s).", self._folder / name, cause.strerror
                )
        if forget := self._deleted > max(len(self._files), 16):
            self._deleted = 0
        return forget

    def _list(self) -> None:
        found = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if _is_own(entry.name, self._suffix) and entry.is_file(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):
                        found.append((entry.stat().st_mtime, entry.name, entry.stat().st_size))
        self._files, self._size = collections.deque(sorted(found)), sum(size for *_, size in found)
        self._listed = time.monotonic()
