"""Names for the kinds of array that cross plugin boundaries."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Columns = dict[str, Array]
"""One array per leaf of a space, by path, with a leading axis of rows. A plain space has the path ""."""


def take_rows(value: Any, rows: Array | slice | int | None) -> Any:
    """The `rows` of an array, or of each array in dicts and tuples. With `rows=None`, the value as it is."""
    if rows is None:
        return value
    if isinstance(value, dict):
        return {key: take_rows(part, rows) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(take_rows(part, rows) for part in value)
    if value is not None and isinstance(rows, np.ndarray) and rows.dtype != bool:
        return value.take(rows, 0)  # Several times quicker than indexing.
    return None if value is None else value[rows]


def join_rows(parts: Sequence[Any]) -> Any:
    """Arrays end to end, also within dicts and tuples that are nested alike. None if any part is None."""
    if isinstance(parts[0], dict):
        return {key: join_rows([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(map(join_rows, zip(*parts, strict=True)))
    return None if type(None) in map(type, parts) else np.concatenate(parts)


def pick_rows(parts: Sequence[Any], rows: Integers | None) -> Any:
    """`take_rows(join_rows(parts), rows)`, but large arrays are copied only once. No row may be picked twice."""
    if isinstance(first := parts[0], dict):
        return {key: pick_rows([part[key] for part in parts], rows) for key in first}
    if rows is None or first is None or first.nbytes < 1 << 16 or len(set(map(len, parts))) > 1:
        return take_rows(join_rows(parts), rows)
    places = np.full(len(parts) * len(first), len(rows))  # Rows that are not picked go to a spare one.
    places[rows] = np.arange(len(rows))
    picked = np.empty((len(rows) + 1, *first.shape[1:]), first.dtype)
    for own, part in zip(places.reshape(len(parts), -1), parts, strict=True):
        picked[own] = part
    return picked[:-1]


def join_masks(parts: Sequence[Flags | None], rows: Sequence[int]) -> Flags | None:
    """Joins masks, or other flags, end to end. A part that is None stands for its `rows` of true."""
    shape = next((part.shape[1:] for part in parts if part is not None), None)
    if shape is None:
        return None
    return np.concatenate(
        [np.ones((n, *shape), bool) if part is None else part for part, n in zip(parts, rows, strict=True)]
    )


def all_finite(array: Array) -> bool:
    # For a few numbers Python's sum is quicker than NumPy. A sum can overflow, so only a finite one is trusted.
    if array.size <= 32 and math.isfinite(sum(array.ravel().tolist())):
        return True
    return array.dtype.kind != "f" or bool(np.count_nonzero(np.isfinite(array)) == array.size)


def any_true(flags: Flags) -> bool:
    """For a few flags, searching their bytes takes a tenth of the time of `flags.any()`."""
    return 1 in flags.tobytes()


def all_true(flags: Flags) -> bool:
    return 0 not in flags.tobytes()


def any_outside(values: Array, starts: Array, counts: Array) -> bool:
    """Whether some row of `values`, [rows, n], is not among each column's `counts` values from its start."""
    if len(counts) == 1 and len(values):  # The usual case, and far quicker than comparing row by row.
        low, high = np.minimum.reduce(values, None), np.maximum.reduce(values, None)
        return not starts[0] <= low <= high < starts[0] + counts[0]
    return bool(np.count_nonzero((values < starts) | (values >= starts + counts)))
