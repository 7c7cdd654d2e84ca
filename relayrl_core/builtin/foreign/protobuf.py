"""Reads and writes the fields of an ONNX file. A program that only acts has no `onnx` package."""

from collections.abc import Iterator
from typing import NamedTuple

DAMAGE = (IndexError, KeyError, UnicodeDecodeError, RecursionError)
"""What these functions raise for bytes that are no protobuf."""
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    value: memoryview
    encoded: memoryview


def values(message: memoryview, *path: int) -> list[memoryview]:
    """The values of the fields at a `path` of field numbers, where each field is inside the one before."""
    found = [message]
    for number in path:
        found = [field.value for each in found for field in fields(each) if field.number == number]
    return found


def text(message: memoryview, number: int) -> str:
    return "".join(str(value, "utf-8") for value in values(message, number)[-1:])


def integer(message: memoryview, number: int) -> int:
    return sum(_read_varint(value, 0)[0] for value in values(message, number)[-1:])


def encode(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _write_varint(number << 3 | _VARINT) + _write_varint(value)
    return _write_varint(number << 3 | _SIZED) + _write_varint(len(value)) + value


def fields(message: memoryview) -> Iterator[Field]:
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
        yield Field(key >> 3, message[at:end], message[start:end])


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (message[at + index] & 0x7F) << 7 * index
        if message[at + index] < 0x80:
            return value, at + index + 1
    raise IndexError("a number is longer than 64 bits")


def _write_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _write_varint(value >> 7)
