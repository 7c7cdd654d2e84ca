"""The append-only file that holds flushed trajectories until they fill an Arrow file.

It has a header, then a frame for each append: the digests of the ids, and the rows as an Arrow stream.
A frame counts only if its checksum holds, so an append that was cut short is never read, and damage
costs only the frames that it touches. A journal of drafts has the same frames, with other content.
"""

import contextlib
import logging
import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from relayrl_core import atomic_path
from relayrl_sink_files.ids import DIGEST_BYTES
from relayrl_sink_files.rows import FORMAT, check_format, damaged

_MAGIC, _MARK = b"RelayRLj", b"\xf5RLframe"
_HEADER = struct.Struct("<8sQQ")  # Magic, format version, and a stamp: the number in the Arrow file's name.
_FRAME = struct.Struct("<8sIIQ")  # Mark, checksum, number of digests, length.
START = _HEADER.size
_LARGEST = 3 << 30  # A full journal has 1 GiB, and its last trajectory may add an Arrow stream of 2 GiB.
_log = logging.getLogger("relayrl.sink_files")


class Frame(NamedTuple):
    digests: bytes
    stream: bytes

    def encode(self) -> bytes:
        body = self.digests + self.stream
        count = len(self.digests) // DIGEST_BYTES
        return _FRAME.pack(_MARK, zlib.crc32(body, count), count, len(body)) + body


class Contents(NamedTuple):
    stamp: int
    frames: list[Frame]


def create(path: Path, stamp: int, frames: Iterable[Frame] = ()) -> int:
    """Writes a journal in place of any that is there, and returns its size."""
    with atomic_path(path) as partial:
        return partial.write_bytes(_HEADER.pack(_MAGIC, FORMAT, stamp) + b"".join(map(Frame.encode, frames)))


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        return Contents(read_stamp(file, path), read_frames(file, path, START)[0])


def read_stamp(file: BinaryIO, path: Path) -> int:
    data = file.read(START)
    if len(data) < START or not data.startswith(_MAGIC):
        _log.error("%s: its header is damaged, and is skipped.", path)
        # The stand-in is the same on each reading, and older than any real stamp, so later files sort after it.
        return 10**18 + 1 + zlib.crc32(file.read(_FRAME.size))
    _, version, stamp = _HEADER.unpack(data)
    check_format(version, path)
    return int(stamp)


def read_frames(file: BinaryIO, path: Path, offset: int) -> tuple[list[Frame], int]:
    """The whole frames from `offset` on, and where they end."""
    try:
        if file.seek(0, os.SEEK_END) > _LARGEST:
            raise MemoryError
        file.seek(offset)
        data = file.read()
    except MemoryError:
        raise damaged(str(path), "it is larger than a journal can be, or than the memory") from None
    frames, end, at = [], 0, 0
    while 0 <= at < len(data):
        if (frame := _frame_at(data, at)) is None:
            at = data.find(_MARK, at + 1)
            continue
        if at > end:
            _log_damage(path, offset + end, at - end)
        frames.append(frame)
        at = end = at + _FRAME.size + len(frame.digests) + len(frame.stream)
    # A kill leaves a last frame that is too short. One of full length has been damaged since.
    if (rest := len(data) - end) >= _FRAME.size and _FRAME.size + _FRAME.unpack_from(data, end)[3] <= rest:
        _log_damage(path, offset + end, rest)
    return frames, offset + end


def _log_damage(path: Path, offset: int, length: int) -> None:
    _log.error("%s: byte %d starts a damaged record of %d bytes, which is skipped.", path, offset, length)


def append(path: Path, size: int, frame: Frame) -> int:
    """Puts the frame after the first `size` bytes, and returns the new size."""
    data = frame.encode()
    try:
        with path.open("rb+") as file:
            file.truncate(size)
            file.seek(size)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        # A frame that is whole but not synced must not pass for stored.
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        raise
    return size + len(data)


def _frame_at(data: bytes, offset: int) -> Frame | None:
    if (start := offset + _FRAME.size) > len(data):
        return None
    mark, checksum, count, length = _FRAME.unpack_from(data, offset)
    if mark != _MARK or start + length > len(data):
        return None
    body = data[start : start + length]
    if zlib.crc32(body, count) != checksum:
        return None
    return Frame(body[: count * DIGEST_BYTES], body[count * DIGEST_BYTES :])
