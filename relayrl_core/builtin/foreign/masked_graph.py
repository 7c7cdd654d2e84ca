"""Upgrades a stored graph whose `mask` input is optional, so that it is required.

An optional input of ONNX is an initializer of the same name. JavaScript's runtimes do not list such
an input, and drop a value given for it.
"""

from relayrl_core.builtin.foreign.protobuf import DAMAGE, Field, encode, fields, values

_GRAPH, _INITIALIZER, _INPUT, _TENSOR_NAME, _INPUT_NAME = 7, 5, 11, 8, 1  # Field numbers of onnx.proto.


def require_mask(data: bytes) -> bytes | None:
    """The ONNX file without the default of its input `mask`. None if there is no such default."""
    try:
        model = list(fields(memoryview(data)))
        graph = [field for part in model if part.number == _GRAPH for field in fields(part.value)]
        kept = [field.encoded for field in graph if not _is_mask(field, _INITIALIZER, _TENSOR_NAME)]
        if len(kept) == len(graph) or not any(_is_mask(field, _INPUT, _INPUT_NAME) for field in graph):
            return None
    except DAMAGE:
        return None
    return b"".join(
        [*(field.encoded for field in model if field.number != _GRAPH), encode(_GRAPH, b"".join(kept))]
    )


def _is_mask(field: Field, number: int, name_number: int) -> bool:
    return field.number == number and b"mask" in values(field.value, name_number)
