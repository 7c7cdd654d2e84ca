"""Messages to frames and back.

A frame is `RRL`, the format version (one byte), the length (one byte) and text of its codecs' names,
and then, through those codecs: a header's length (u32), the header as two lines of JSON, and each array's raw
little-endian bytes.
Every part starts at a multiple of 8, so that arrays are read where they lie.
"""

import functools
import itertools
import json
import math
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from relayrl_core import (
    Array,
    Bytes,
    Choice,
    Codec,
    Config,
    ConfigError,
    Context,
    InputError,
    ObservationCodec,
    RelayError,
)

FORMAT_VERSION = 2
_LOCAL_FRAME_LIMIT = 1 << 30
"""The limit on a frame between a process and its own children."""
_MARK = b"RRL"
_STAGES = ("observations", "compress", "check", "encrypt")
_HEADER_LIMIT = 16 << 20
_DTYPES = {
    code: np.dtype(code)
    for code in ("|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8")
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_PADDING = [bytes(-n % 8) for n in range(8)]
_LENGTH = struct.Struct("<I")
_DAMAGE = (ValueError, TypeError, KeyError, OverflowError, RecursionError, struct.error, RelayError)
_to_json, _from_json = json.JSONEncoder(separators=(",", ":")).encode, json.JSONDecoder().raw_decode
T = TypeVar("T")
Frame = TypeVar("Frame", bytes, memoryview)


class FrameError(InputError):
    """A frame is refused. With `final`, the two sides' settings differ, so sending again would not help."""

    def __init__(self, reason: str, final: bool = False) -> None:
        super().__init__(reason)
        self.final = final


@attrs.define(eq=False)
class Message:
    kind: str
    fields: dict[str, Any] = attrs.field(factory=dict)
    arrays: dict[str, Array] = attrs.field(factory=dict)
    """Arrays with "observations" in their name pass through an `ObservationCodec`."""

    def field(self, name: str, kind: type[T]) -> T:
        """A field that the other side must have sent."""
        value = self.fields.get(name)
        if type(value) is not kind:
            raise FrameError(f'the message "{self.kind:.40}" has no {kind.__name__} called {name}')
        return value


def _envelope(signature: bytes, version: int = FORMAT_VERSION) -> bytes:
    start = _MARK + bytes([version, len(signature)]) + signature
    return start + _PADDING[len(start) % 8]


class Wire:
    """Encodes and decodes messages with a chain of codecs. Any thread may use a wire."""

    def __init__(self, codecs: Sequence[Choice] = (), context: Context | None = None) -> None:
        context = context or Context()
        self.limit = context.frame_limit
        built = sorted(((c.build(context), c) for c in codecs), key=lambda pair: _STAGES.index(pair[0].stage))
        for (first, named), (second, choice) in itertools.pairwise(built):
            if first.stage == second.stage:
                raise ConfigError(
                    f'{choice.where}: "{choice.name}" does the job of "{named.name}". Keep one.'
                )
        self._signature = "+".join(choice.offer.name for _, choice in built).encode()
        self._envelopes = [_envelope(self._signature, version) for version in range(1, FORMAT_VERSION + 1)]
        """How a frame starts, in each format version. The newest version is written, and all are read."""
        self._codecs: list[Codec] = [codec for codec, _ in built if codec.stage != "observations"]
        self._lossy: ObservationCodec | None = next((c for c, _ in built if c.stage == "observations"), None)

    @classmethod
    def of(cls, config: Config) -> "Wire":
        """The wire with the config's `[[codecs]]`."""
        return cls(config.choices.get("codecs", ()), config.context())

    def encode(self, message: Message) -> bytes:
        table: list[tuple[Any, ...]] = []
        parts: list[Any] = []
        for name, array in message.arrays.items():
            entry: tuple[Any, ...] = (name, _CODES[array.dtype], array.shape)
            data: Any = array if array.flags.c_contiguous else np.ascontiguousarray(array)
            size = array.nbytes
            if self._lossy and array.dtype.kind == "f" and "observations" in name:
                entry += (size := memoryview(data := self._lossy.encode(data)).nbytes,)
            table.append(entry)
            parts += (data, _PADDING[size % 8])
        header = (_to_json([message.kind, message.fields]) + _write_table(tuple(table))).encode()
        parts[:0] = (_LENGTH.pack(len(header)), header, _PADDING[(4 + len(header)) % 8])
        envelope = self._envelopes[-1]
        if not self._codecs:
            return self._checked(b"".join([envelope, *parts]))
        body: Bytes = self._checked(b"".join(parts))
        for codec in self._codecs:
            body = codec.encode(body)
        return self._checked(b"".join([envelope, body]))

    def _checked(self, frame: Frame) -> Frame:
        if (size := len(frame)) > self.limit:
            raise FrameError(
                f"a frame of {size / 2**20:.1f} MiB is over the limit of {self.limit >> 20} MiB. "
                "Raise transport.max_megabytes on both sides",
                final=True,
            )
        return frame

    def refusal(self, error: InputError) -> bytes:
        """The answer to a frame that could not be read. The answer skips the codecs, which may be at fault."""
        return Wire().encode(
            Message("unreadable", {"reason": str(error), "final": getattr(error, "final", False)})
        )

    def decode(self, frame: Bytes) -> Message:
        """The arrays are views of the frame. Raises only `FrameError`, whatever the bytes."""
        view = self._checked(memoryview(frame))
        if view[: len(self._envelopes[0])] not in self._envelopes:
            return self._read_other_envelope(view)
        body: Bytes = view[len(self._envelopes[0]) :]
        for codec in reversed(self._codecs):
            try:
                body = codec.decode(body, self.limit)
            except RelayError as cause:
                # A wrong key looks like damage, so a client that has never been understood gives up.
                raise FrameError(str(cause).rstrip("."), final=True) from cause
        return self._parse(memoryview(body))

    def _read_other_envelope(self, view: memoryview) -> Message:
        """Reads a frame whose start is not this wire's. Only a refusal, which has no codecs, is accepted."""
        if len(view) < 8 or view[:3] != _MARK:
            raise FrameError("the frame is malformed: it is not one of RelayRL's")
        if view[3] > FORMAT_VERSION:
            raise FrameError(
                f"the frame has format version {view[3]}, and its receiver reads up to {FORMAT_VERSION}. "
                "Upgrade the servers first",
                final=True,
            )
        if (signature := bytes(view[5 : 5 + view[4]])) == self._signature:
            raise FrameError("the frame is malformed: its first bytes are damaged")
        if not signature and (message := self._parse(view[len(_envelope(b"")) :])).kind == "unreadable":
            return message
        theirs, ours = (name.decode(errors="replace") or "none" for name in (signature, self._signature))
        raise FrameError(
            f"the codecs differ: the sender has {theirs!r} and the receiver {ours!r}. Use the same [[codecs]]",
            final=True,
        )

    def _parse(self, body: memoryview) -> Message:
        try:
            (length,) = _LENGTH.unpack_from(body)
            if length > _HEADER_LIMIT:
                raise ValueError("its header is too long")
            header = str(body[4 : 4 + length], "utf-8")
            (kind, fields), end = _from_json(header)
            if type(kind) is not str or type(fields) is not dict:
                raise ValueError("its header is not a message")
            table, stored, inflated = (_recall_table if length < 4096 else _read_table)(header[end:])
            data = body[(length + 11) // 8 * 8 :]
            if inflated > self.limit:
                raise ValueError(f"its arrays would be over the limit of {self.limit >> 20} MiB")
            if stored != len(data):
                raise ValueError("its length is not that of its arrays")
            arrays = {}
            for name, dtype, shape, offset, coded in table:
                if coded is None:
                    arrays[name] = np.ndarray(shape, dtype, data, offset)
                elif self._lossy and dtype.kind == "f":
                    arrays[name] = self._lossy.decode(data[offset : offset + coded], dtype, shape)
                else:
                    raise ValueError("an array cannot be decoded")
        except _DAMAGE as cause:
            raise FrameError(f"the frame is malformed: {cause!s:.200}") from cause
        return Message(kind, fields, arrays)


# The same few tables of arrays recur, and handling one costs more than the rest of a small frame, so they are cached.
@functools.lru_cache(256)
def _write_table(table: tuple[Any, ...]) -> str:
    return "\n" + _to_json(table)


def _read_table(text: str) -> tuple[list[Any], int, int]:
    """Where each array lies, and how many bytes they all take: as stored, and once decoded."""
    table, offset, inflated = [], 0, 0
    for name, code, shape, *coded in json.loads(text):
        if (
            type(name) is not str
            or len(shape) > 32
            or not all(type(n) is int and n >= 0 for n in shape + coded)
        ):
            raise ValueError("an array has no name or shape")
        size = math.prod(shape) * _DTYPES[code].itemsize
        table.append((name, _DTYPES[code], tuple(shape), offset, coded[0] if coded else None))
        offset, inflated = offset + ((coded[0] if coded else size) + 7) // 8 * 8, inflated + size
    return table, offset, inflated


_recall_table = functools.lru_cache(256)(_read_table)
LOCAL_WIRE = Wire((), Context(frame_limit=_LOCAL_FRAME_LIMIT))
