"""Makes `model.masked.onnx`: the same graph, with its `mask` input required.

An optional input of ONNX is an initializer of the same name. JavaScript's runtimes do not list such
an input, and drop a value given for it. The initializer is cut out of the protobuf here by hand,
because a program that only acts has no `onnx` package and still saves bundles.
"""

from collections.abc import Iterator
from typing import NamedTuple

MASKED_FILE = "model.masked.onnx"
# Field numbers of onnx.proto.
_GRAPH, _INITIALIZER, _INPUT, _TENSOR_NAME, _INPUT_NAME = 7, 5, 11, 8, 1
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    value: memoryview
    encoded: memoryview


def require_mask(data: bytes) -> bytes | None:
    """The ONNX file without the default of its input `mask`. None if there is no such default."""
    try:
        model = list(_fields(memoryview(data)))
        graph = [field for part in model if part.number == _GRAPH for field in _fields(part.value)]
        kept = [field.encoded for field in graph if not _is_mask(field, _INITIALIZER, _TENSOR_NAME)]
        if len(kept) == len(graph) or not any(_is_mask(field, _INPUT, _INPUT_NAME) for field in graph):
            return None
    except (IndexError, KeyError):
        return None  # It is no protobuf.
    header = _write_varint(_GRAPH << 3 | _SIZED) + _write_varint(sum(map(len, kept)))
    return b"".join([*(field.encoded for field in model if field.number != _GRAPH), header, *kept])


def _is_mask(field: _Field, number: int, name_number: int) -> bool:
    return field.number == number and any(
        part.number == name_number and part.value == b"mask" for part in _fields(field.value)
    )


def _fields(message: memoryview) -> Iterator[_Field]:
    end = 0
    while (start := end) < len(message):
        key, at = _read_varint(message, start)
        if key & 7 == _VARINT:
            end = _read_varint(message, at)[1]
        elif key & 7 == _SIZED:
            size, at = _read_varint(message, at)
            end = at + size
        else:
            end = at + _FIXED_BYTES[key & 7]
        if end > len(message):
            raise IndexError("a field runs past the end of its message")
        yield _Field(key >> 3, message[at:end], message[start:end])


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (message[at + index] & 0x7F) << 7 * index
        if message[at + index] < 0x80:
            return value, at + index + 1
    raise IndexError("a number is longer than 64 bits")


def _write_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _write_varint(value >> 7)
