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


def take_rows(value: Any, rows: Array | slice) -> Any:
    """Those rows of an array, or of each of some `Columns`. None stays None."""
    if isinstance(value, dict):
        return {path: take_rows(column, rows) for path, column in value.items()}
    if value is None or isinstance(rows, slice) or rows.dtype == bool:
        return None if value is None else value[rows]
    return value.take(rows, 0)  # Several times quicker than indexing.


def join_rows(parts: Sequence[Any]) -> Any:
    """Arrays, or `Columns`, end to end. None if any part is None."""
    if isinstance(parts[0], dict):
        return {path: np.concatenate([part[path] for part in parts]) for path in parts[0]}
    return None if any(part is None for part in parts) else np.concatenate(parts)


def join_masks(parts: Sequence[Flags | None], rows: Sequence[int]) -> Flags | None:
    """Joins masks end to end. A part without one allows everything."""
    width = next((part.shape[1] for part in parts if part is not None), None)
    if width is None:
        return None
    return np.concatenate(
        [np.ones((n, width), bool) if part is None else part for part, n in zip(parts, rows, strict=True)]
    )


def all_finite(array: Array) -> bool:
    if array.dtype.kind != "f":
        return True
    # Python adds a few numbers quicker than NumPy starts up. A sum can overflow, so it proves only a yes.
    if array.size < 8 and math.isfinite(sum(array.ravel().tolist())):
        return True
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def any_outside(values: Array, starts: Array, counts: Array) -> bool:
    """Whether some row of `values`, [rows, n], is not among each column's `counts` values from its start."""
    if len(counts) == 1 and len(values):  # The usual case, and far quicker than comparing row by row.
        low, high = np.minimum.reduce(values, None), np.maximum.reduce(values, None)
        return not starts[0] <= low <= high < starts[0] + counts[0]
    return bool(np.count_nonzero((values < starts) | (values >= starts + counts)))
