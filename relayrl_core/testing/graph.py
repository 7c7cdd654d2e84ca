"""A tiny ONNX model, written field by field, since the core does not import onnx."""

import numpy as np

WEIGHT = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
_FLOAT, _EXTERNAL = 1, 1


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A protobuf. The numbers are those of the fields in onnx.proto."""
    parts = []
    for number, value in fields:
        data = value.encode() if isinstance(value, str) else value
        parts += (
            [_varint(number << 3), _varint(data)]
            if isinstance(data, int)
            else [_varint(number << 3 | 2), _varint(len(data)), data]
        )
    return b"".join(parts)


def _port(name: str, *shape: int | str) -> bytes:
    axes = [(1, _message((1 if isinstance(size, int) else 2, size))) for size in shape]
    return _message((1, name), (2, _message((1, _message((1, _FLOAT), (2, _message(*axes)))))))


def linear_graph(weight_file: str | None = None) -> bytes:
    """`product = input @ weight` and `output = product + shift`, where the input `shift` defaults to zeros.

    With `weight_file`, the weight is external data in that file.
    """
    stored = _message((9, WEIGHT.tobytes()))
    if weight_file is not None:
        stored = _message((13, _message((1, "location"), (2, weight_file))), (14, _EXTERNAL))
    graph = _message(
        (1, _message((1, "input"), (1, "weight"), (2, "product"), (4, "MatMul"))),
        (1, _message((1, "product"), (1, "shift"), (2, "output"), (4, "Add"))),
        (2, "linear"),
        (5, _message((1, 3), (1, 2), (2, _FLOAT), (8, "weight")) + stored),
        (5, _message((1, 2), (2, _FLOAT), (8, "shift"), (9, bytes(8)))),
        (11, _port("input", "rows", 3)),
        (11, _port("shift", 2)),
        (12, _port("output", "rows", 2)),
        (12, _port("product", "rows", 2)),
    )
    return _message((1, 9), (7, graph), (8, _message((2, 18))))
