"""Turns what an environment returns into arrays, with a clear error if the values are wrong."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayrl_core import (
    Array,
    Columns,
    ConfigError,
    Flags,
    Floats,
    Head,
    InputError,
    Layout,
    RelayError,
    read_array,
    read_result,
)


def observation_columns(layout: Layout, parts: dict[str, Any], rows: int) -> Columns:
    """The observations as copies, since an environment may reuse its buffers. `parts` has `rows` values per leaf."""
    columns = {}
    for path, leaf in layout.leaves.items():
        try:
            columns[path] = column = read_array(parts[path], "it", leaf.shape, leaf.dtype, True)
            if len(column) != rows:
                raise InputError(f"it has {len(column)} rows for {rows} copies.")
        except InputError:
            columns[path] = _read_each(layout, path, parts[path], rows)
    return columns


def _read_each(layout: Layout, path: str, values: Any, rows: int) -> Array:
    """Reads the values one by one, as an `Agent` does, so that a fault gets the same message."""
    leaf, name = layout.leaves[path], layout.name(path)
    try:
        if not hasattr(values, "__len__") or len(values) != rows:
            raise InputError(f"{name} needs a row for each of the {rows} copies.")
        return np.concatenate([read_array(value, name, leaf.shape, leaf.dtype, False) for value in values])
    except InputError as cause:
        raise RelayError(
            f"The environment's {name} does not fit its space, {leaf.space}: {cause} "
            "Mend the environment or its observation_space."
        ) from cause


def result_columns(rewards: Any, terminated: Any, truncated: Any, rows: int) -> tuple[Floats, Flags, Flags]:
    """Each argument has an entry per copy."""
    if not hasattr(rewards, "detach"):
        try:
            earned, ended, timed_out = np.array(rewards), np.array(terminated), np.array(truncated)
            plain = earned.dtype.kind in "fi" and ended.dtype == timed_out.dtype == bool
            if plain and earned.shape == ended.shape == timed_out.shape == (rows,):
                return earned.astype(np.float32), ended, timed_out
        except (TypeError, ValueError, RuntimeError):
            pass
    # Tensors, flags that are numbers, and columns of shape [rows, 1].
    with contextlib.suppress(InputError):
        earned, ended, timed_out = (
            read_array(each, "it", (), np.dtype(np.float32), True)
            for each in (rewards, terminated, truncated)
        )
        if len(earned) == len(ended) == len(timed_out) == rows and not np.isnan(ended + timed_out).any():
            return earned, ended != 0, timed_out != 0
    # `read_result` takes more kinds, and says what is wrong with the rest.
    if any(not hasattr(each, "__len__") or len(each) != rows for each in (rewards, terminated, truncated)):
        raise InputError(f"The environment must give a reward and both flags for each of its {rows} copies.")
    columns = list(zip(*map(read_result, rewards, terminated, truncated), strict=True))
    return np.array(columns[0], np.float32), np.array(columns[1]), np.array(columns[2])


def lacks_attribute(name: str, remedy: str = "") -> ConfigError:
    return ConfigError(
        f'env.schedules.{name} cannot be set, since the environment has no attribute "{name}". '
        f"Check the name, or set it in the constructor.{remedy}"
    )


def stack_masks(head: Head, masks: Sequence[Any]) -> Flags:
    """A row for each copy's mask. None allows everything."""
    rows = [head.flatten_mask(mask) for mask in masks]
    if (wrong := next((row for row in rows if len(row) != head.logits), None)) is not None:
        raise InputError(
            f"The environment's action mask has length {len(wrong)}, but actions in {head.actions.space} need "
            f"{head.logits}: one for each option of each choice. Mend the mask."
        )
    return head.read_masks(np.array(rows), len(rows))
