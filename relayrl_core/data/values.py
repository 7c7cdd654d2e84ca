"""Reads the numbers that an environment or an application gives, so that all are held to the same rules."""

import math
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, all_finite
from relayrl_core.errors import InputError

_NO_NUMBERS = (TypeError, ValueError, OverflowError, RuntimeError)  # The last is torch's.


def _numbers(value: Any) -> Array:
    """A copy, as booleans, integers or floats. Raises one of `_NO_NUMBERS`."""
    if not isinstance(value, np.ndarray | np.generic) and hasattr(value, "detach"):
        value = value.tolist()  # A tensor that has a gradient, or is on a GPU, refuses to be an array.
    if (given := np.array(value)).dtype.kind in "biuf":
        return given
    items = given.ravel().tolist()
    for item in items:
        if isinstance(item, complex) or not hasattr(item, "__float__"):
            raise TypeError(f"it holds {item!r:.60}")
    return np.array([float(item) for item in items]).reshape(given.shape)


def one_number(value: Any) -> float | None:
    try:
        return float(_numbers(value).item())
    except _NO_NUMBERS:
        return None


def read_reward(reward: Any) -> float:
    """One number of any kind, bare or in an array. Whether it is finite is checked where it is recorded."""
    if (number := reward if type(reward) is float else one_number(reward)) is None:
        raise InputError(f"The reward is {reward!r:.60}, but it must be one number.")
    return number


def read_flag(flag: Any, name: str) -> bool:
    """One boolean or number, bare or in an array. None is false. `name` is "terminated" or "truncated"."""
    if type(flag) is bool or flag is None:
        return bool(flag)
    if (number := one_number(flag)) is None or math.isnan(number):
        raise InputError(f"{name} is {flag!r:.60}, but it must be true or false.")
    return bool(number)


def read_result(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """What a step brought one agent, in whatever kinds of number the environment gave it."""
    return read_reward(reward), read_flag(terminated, "terminated"), read_flag(truncated, "truncated")


def read_array(value: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], batched: bool) -> Array:
    """A copy as `dtype`, [rows, *shape]. It has one row unless it is `batched`, and may hold a NaN."""
    try:
        given = _numbers(value)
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
