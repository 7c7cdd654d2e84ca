"""Reads the numbers that an environment or an application gives, so that all are held to the same rules."""

import itertools
import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, all_finite
from relayrl_core.errors import InputError

_NO_NUMBERS = (TypeError, ValueError, OverflowError, RuntimeError)  # The last is torch's.
_PLAIN_NUMBERS = frozenset({bool, int, float})
_ARRAYS = (np.ndarray, np.generic)
_MOST_AXES = 64
_SPARE_ITEMS = 1 << 16
"""A value that is too long by at most this many items is still read, so that the error can give its shape."""


def bounded_array(value: Any, size: int) -> Array:
    """`np.array(value)`, for a value that should hold `size` numbers. Raises a TypeError or a ValueError.

    NumPy gives every item the room of the longest text, and expands lists that share their rows. Either way
    a small value can take gigabytes, so the value is inspected first, one axis at a time.
    """
    if isinstance(value, _ARRAYS) and value.size <= size + _SPARE_ITEMS:
        return np.array(value)
    level, in_arrays = [value], 0
    for _ in range(_MOST_AXES):
        if _PLAIN_NUMBERS.issuperset(map(type, level)):
            return np.array(value)
        rows = []
        for item in level:
            if isinstance(item, str | bytes) or (isinstance(item, _ARRAYS) and item.dtype.kind in "SUV"):
                raise TypeError(f"it holds {item!r:.60}")
            if isinstance(item, np.ndarray):
                in_arrays += item.size
            elif type(item) is list or (isinstance(item, Sequence) and type(item) is not memoryview):
                rows.append(item)
        if (count := in_arrays + sum(map(len, rows))) > size + _SPARE_ITEMS:
            raise ValueError(f"it has {count} items or more")
        level = list(itertools.chain.from_iterable(rows))
    raise ValueError("its lists are nested too deeply")


def _numbers(value: Any, size: int = 1) -> Array:
    """A copy, as booleans, integers or floats. Raises one of `_NO_NUMBERS`."""
    if not isinstance(value, _ARRAYS) and hasattr(value, "detach"):
        # A tensor refuses to be an array if it has a gradient, is on a GPU, or is of a type that NumPy lacks.
        value = value.tolist() if "bfloat" in str(value.dtype) else value.numpy(force=True)
    if (given := bounded_array(value, size)).dtype.kind in "biuf":
        return given
    items = given.ravel().tolist()
    for item in items:
        if isinstance(item, complex) or not hasattr(item, "__float__"):
            raise TypeError(f"it holds {item!r:.60}")
    return np.array([float(item) for item in items]).reshape(given.shape)


def one_number(value: Any) -> float | None:
    """A number of any kind, bare or in an array, as a float. None if `value` is anything else."""
    try:
        return value if type(value) is float else float(_numbers(value).item())
    except _NO_NUMBERS:
        return None


def _read_flag(flag: Any, name: str) -> bool:
    """One boolean or number, bare or in an array. None is false. `name` is "terminated" or "truncated"."""
    if type(flag) is bool or flag is None:
        return bool(flag)
    if (number := one_number(flag)) is None or math.isnan(number):
        raise InputError(f"{name} is {reprlib.repr(flag):.60}, but it must be true or false.")
    return bool(number)


def read_result(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """A step's reward and flags, from any kinds of number. The reward may still be a NaN or an infinity."""
    if (number := one_number(reward)) is None:
        raise InputError(f"The reward is {reprlib.repr(reward):.60}, but it must be one number.")
    return number, _read_flag(terminated, "terminated"), _read_flag(truncated, "truncated")


def read_array(value: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], batched: bool) -> Array:
    """A copy as `dtype`, [rows, *shape]. Unless `batched`, the value is one row. NaNs are not refused here."""
    try:
        has_rows = batched and hasattr(value, "__len__") and getattr(value, "ndim", None) != 0
        given = _numbers(value, max(math.prod(shape), 1) * (len(value) if has_rows else 1))
        if given.dtype == dtype and batched and given.shape[1:] == shape and given.ndim:
            return given
    except _NO_NUMBERS as cause:
        raise InputError(f"{name} is not an array of numbers of shape {shape}: {cause}") from cause
    if batched and not given.ndim:
        raise InputError(f"{name} has shape (), but the shape must be {shape} after a batch axis.")
    rows, each = (len(given), given.shape[1:]) if batched else (1, given.shape)
    if each != shape and each != (1, *shape) and (each, shape) != ((), (1,)):
        wanted = f"{shape} after a batch axis" if batched else shape
        raise InputError(f"{name} has shape {given.shape}, but the shape must be {wanted}.")
    if not batched or each != shape:
        given = given.reshape(rows, *shape)
    if given.dtype == dtype:
        return given
    with np.errstate(over="ignore", invalid="ignore"):
        column = given.astype(dtype)
    if dtype.kind == "f" and all_finite(column):
        return column
    # A plain cast turns a NaN, a fraction or too large a number into some other number.
    changed = np.isinf(column) & np.isfinite(given) if dtype.kind == "f" else column != given
    if np.count_nonzero(changed):
        raise InputError(f"{name} holds {given[changed][0]}, which {dtype} cannot. Convert it first.")
    return column
