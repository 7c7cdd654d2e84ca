"""Reads an ONNX file without a runtime: its inputs and outputs, and any weights in files beside it."""

from pathlib import Path

from relayrl_core import ModelError, Port, reading
from relayrl_core.builtin.foreign.protobuf import DAMAGE, encode, fields, integer, text, values

# From onnx.proto: for each kind of message, its fields that may lead to a tensor.
_HOLDS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 9, 13, 14
_ELEMENTS = [
    "unknown",
    "float32",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "float64",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
]
_CONTAINERS = {4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}
_LARGEST = 2**31 - 1  # The most bytes that a protobuf can have.


def read_ports(data: bytes) -> tuple[list[Port], list[Port]] | None:
    """The graph's inputs and outputs. None if this is no whole ONNX file."""
    try:
        model = memoryview(data)
        defaults = {text(tensor, 8) for tensor in values(model, 7, 5)}
        inputs, outputs = ([_port(each, defaults) for each in values(model, 7, n)] for n in (11, 12))
        return (inputs, outputs) if outputs and values(model, 8) else None
    except DAMAGE:
        return None


def _port(described: memoryview, defaults: set[str]) -> Port:
    name = text(described, 1)
    for tensor in values(described, 2, 1):
        element, sizes = integer(tensor, 1), tuple(integer(axis, 1) for axis in values(tensor, 2, 1))
        shape = tuple(n if 0 < n < 2**63 else None for n in sizes) if values(tensor, 2) else None
        return Port(
            name,
            _ELEMENTS[element] if element < len(_ELEMENTS) else f"type {element}",
            shape,
            name in defaults,
        )
    return Port(
        name, next((kind for n, kind in _CONTAINERS.items() if values(described, 2, n)), "unknown"), None
    )


def embed_weights(data: bytes, file: Path | None) -> bytes:
    """The model with its external data inside, so that it can be saved and sent. `file` is the model's path."""
    room = _LARGEST - len(data)

    def rewrite(message: memoryview, kind: str) -> bytes:
        nonlocal room
        if kind != "tensor":
            inner = _HOLDS[kind]
            return b"".join(
                encode(f.number, rewrite(f.value, inner[f.number])) if f.number in inner else f.encoded
                for f in fields(message)
            )
        if not integer(message, _DATA_LOCATION):
            return bytes(message)
        weights = _read_external(
            {text(e, 1): text(e, 2) for e in values(message, _EXTERNAL_DATA)}, file, room
        )
        room -= len(weights)
        kept = (
            f.encoded for f in fields(message) if f.number not in (_RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION)
        )
        return b"".join([*kept, encode(_RAW_DATA, weights)])

    try:
        return rewrite(memoryview(data), "model") if b"\n\x08location\x12" in data else data
    except DAMAGE:
        return data  # The backend will say what is wrong with the file.


def _read_external(entries: dict[str, str], model: Path | None, room: int) -> bytes:
    name = entries.get("location", "")
    where = f"its weights are external data, in {name!r:.200}"
    if model is None:
        raise ModelError(
            f"{where}, and bytes have no folder. Load it by its path, or export it with its weights inside."
        )
    if "\0" in name or (file := model.parent / name).resolve().parent != model.resolve().parent:
        raise ModelError(
            f"{where}, which is outside its folder. Export it again, with the data beside it or inside."
        )
    if not file.is_file():
        raise ModelError(f"{where}, which is not beside it. Copy that file into the same folder.")
    numbers = [entries.get(key, "0") for key in ("offset", "length")]
    with reading(file, ModelError), file.open("rb") as opened:
        size = file.stat().st_size
        start, length = (int(n) if n.isdecimal() and len(n) < 20 else size + 1 for n in numbers)
        if start + length > size:
            raise ModelError(f"{where}, which is too short. Copy it again, from the same export.")
        if (length or size - start) > room:
            raise ModelError(f"{where}, and with them it is over the limit of 2 GiB. Use a smaller model.")
        opened.seek(start)
        return opened.read(length or size - start)
