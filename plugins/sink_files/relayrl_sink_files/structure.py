"""Packs arrays, alone or in dicts and tuples, into bytes, with an outline that brings them back.

An outline is JSON: ["array", dtype, shape], ["tuple", [outline, ...]] or ["dict", [[key, outline], ...]].
"""

import base64
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NATIVE = {
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "bool": "Bool",
    "uint8": "U8",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
}
"""The NumPy dtypes that the Rust crates have too. Any other needs an outline to be read back."""
STORED_AS = {**NATIVE, "bfloat16": "Bf16", "uint16": "I16", "uint32": "I32", "uint64": "I64"}


def _dtype(name: str) -> np.dtype[Any]:
    if name not in STORED_AS:
        raise ValueError(f"the dtype {name} cannot be stored")
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (Importing it teaches NumPy the name.)
    return np.dtype(name)


def pack(value: Any, rows: int) -> tuple[Any, set[str], Array]:
    """The outline of a value whose leaves have `rows` rows, their dtypes, and bytes as [rows, width]."""
    blocks: list[Array] = []
    dtypes: set[str] = set()

    def walk(part: Any) -> Any:
        if isinstance(part, Mapping):
            if not all(isinstance(key, str | int) for key in part):
                raise ValueError("a dict has a key that is neither text nor a whole number")
            return ["dict", [[key, walk(child)] for key, child in part.items()]]
        if isinstance(part, tuple):
            return ["tuple", [walk(child) for child in part]]
        leaf = np.asarray(part)
        if leaf.shape[:1] != (rows,):
            raise ValueError(f"an array has shape {leaf.shape}, but there are {rows} rewards")
        dtypes.add(name := leaf.dtype.name)
        flat = np.ascontiguousarray(leaf, _dtype(name)).reshape(-1).view(np.uint8)
        blocks.append(flat.reshape(rows, math.prod(leaf.shape[1:]) * leaf.itemsize))
        return ["array", name, list(leaf.shape[1:])]

    outline = walk(value)
    return outline, dtypes, np.concatenate([np.empty((rows, 0), np.uint8), *blocks], axis=1)


def unpack(outline: Any, data: bytes, rows: int) -> Any:
    """The inverse of `pack`. The arrays own their memory."""
    width = len(data) // max(rows, 1)
    table = np.frombuffer(data, np.uint8).reshape(rows, width)
    used = 0

    def walk(part: Any) -> Any:
        nonlocal used
        match part:
            case ["dict", children]:
                return {key: walk(child) for key, child in children}
            case ["tuple", children]:
                return tuple(walk(child) for child in children)
            case ["array", name, shape]:
                dtype, start = _dtype(name), used
                used += math.prod(shape) * dtype.itemsize
                return table[:, start:used].flatten().view(dtype).reshape(rows, *shape)
        raise ValueError("an outline is not understood")

    value = walk(outline)
    if rows and used != width:
        raise ValueError("a tensor does not fit its outline")
    return value


def map_leaves(function: Callable[..., Any], *values: Any) -> Any:
    """Calls `function` with the arrays at each place of values that are nested alike. None if one is None."""
    if isinstance(first := values[0], Mapping):
        return {key: map_leaves(function, *(value[key] for value in values)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *children) for children in zip(*values, strict=True))
    return None if any(value is None for value in values) else function(*values)


def to_text(value: Any) -> str:
    """One value, with no axis of rows, as JSON: [outline, base64]."""
    outline, _, data = pack(map_leaves(lambda leaf: np.asarray(leaf)[None], value), 1)
    return json.dumps([outline, base64.b64encode(data.tobytes()).decode()], separators=(",", ":"))


def from_text(text: str) -> Any:
    outline, data = json.loads(text)
    return map_leaves(lambda leaf: leaf[0], unpack(outline, base64.b64decode(data, validate=True), 1))
