"""The append-only file that holds flushed trajectories until they fill an Arrow file.

It has a header, then a frame for each append: the digests of the ids, and the rows as an Arrow stream.
A frame counts only if its checksum holds, so an append that was cut short is never read.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

from relayrl_sink_files.ids import DIGEST_BYTES
from relayrl_sink_files.rows import FORMAT, check_format, damaged

_MAGIC, _MARK = b"RelayRLj", b"\xf5RLframe"
_HEADER = struct.Struct("<8sQQ")  # Magic, format version, and the stamp in the name of the file to be.
_FRAME = struct.Struct("<8sIIQ")  # Mark, checksum, number of digests, length.
START = _HEADER.size
_LARGEST = 3 << 30  # A full one of 1 GiB, and a last trajectory as large as an Arrow stream can be.


class Frame(NamedTuple):
    digests: bytes
    stream: bytes

    def encode(self) -> bytes:
        body = self.digests + self.stream
        count = len(self.digests) // DIGEST_BYTES
        return _FRAME.pack(_MARK, zlib.crc32(body, count), count, len(body)) + body


def header(stamp: int) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT, stamp)


def read_stamp(file: BinaryIO, path: Path) -> int:
    data = file.read(START)
    if len(data) < START or not data.startswith(_MAGIC):
        raise damaged(str(path), "it does not start as a journal does")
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
    frames, end = [], 0
    while (frame := _frame_at(data, end)) is not None:
        frames.append(frame)
        end += _FRAME.size + len(frame.digests) + len(frame.stream)
    # A kill tears only the last frame. A bad one before a good one held trajectories that were flushed.
    later = end
    while (later := data.find(_MARK, later + 1)) >= 0:
        if _frame_at(data, later) is not None:
            raise damaged(f"{path}: byte {offset + end}", "a checksum does not match")
    return frames, offset + end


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
