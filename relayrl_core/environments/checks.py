"""Turns what an environment returns into arrays, and says so when it is at fault."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, Columns, Flags
from relayrl_core.data.layout import Layout
from relayrl_core.errors import InputError, RelayError
from relayrl_core.model.head import Head
from relayrl_core.model.masks import flatten_mask


def _whole_numbers(values: Any, dtype: np.dtype[Any]) -> Array:
    """A plain cast would turn a NaN, a fraction or too large a number into some other number."""
    if (given := np.array(values)).dtype == dtype:
        return given
    with np.errstate(invalid="ignore"):
        column = given.astype(dtype)
    if np.count_nonzero(changed := column != given):
        raise ValueError(f"it holds {given[changed][0]}, which is no {dtype}")
    return column


def observation_columns(layout: Layout, parts: dict[str, Any], rows: int) -> Columns:
    """Copies, since an environment may reuse its buffers. `parts` has `rows` values per leaf."""
    columns = {}
    for path, leaf in layout.leaves.items():
        try:
            convert = np.array if leaf.dtype.kind == "f" else _whole_numbers
            columns[path] = column = convert(parts[path], leaf.dtype)
            if column.shape != (rows, *leaf.shape):
                raise ValueError(f"its shape is {column.shape[1:]}")
        except (ValueError, TypeError, OverflowError) as cause:
            raise RelayError(
                f"The environment's {layout.name(path)} does not fit its space, {leaf.space}: {cause}. "
                "Mend the environment or its observation_space."
            ) from cause
    return columns


def stack_masks(head: Head, masks: Sequence[Any]) -> Flags:
    """A row for each copy's mask. None allows everything."""
    rows = [flatten_mask(head.actions.space, mask) for mask in masks]
    if (wrong := next((row for row in rows if len(row) != head.logits), None)) is not None:
        raise InputError(
            f"The environment's action mask has length {len(wrong)}, but actions in {head.actions.space} need "
            f"{head.logits}: one for each option of each choice. Mend the mask."
        )
    return head.read_masks(np.array(rows), len(rows))
