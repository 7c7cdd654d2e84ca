"""Finds spaces for columns of numbers, and fills a space from such columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Columns, InputError, Layout, Spaces
from relayrl_format_table.numbers import Numbers, refuse_rows
from relayrl_format_table.table import Table, quoted

_MOST_OPTIONS = 1000


def infer_spaces(
    observation_size: int, actions: Sequence[tuple[str, Numbers]], categories: Mapping[str, Sequence[str]]
) -> Spaces:
    """An action column of whole numbers is a choice, and any other a Box over the range that it has."""
    parts: list[Any] = [
        gym.Discrete(len(categories[name])) if name in categories else _space_of(values)
        for name, numbers in actions
        for values in numbers.T
    ]
    action: gym.Space[Any]
    if all(isinstance(part, gym.Box) for part in parts):
        action = gym.Box(np.hstack([part.low for part in parts]), np.hstack([part.high for part in parts]))
    elif len(parts) == 1:
        action = parts[0]
    elif all(isinstance(part, gym.Discrete) for part in parts):
        action = gym.MultiDiscrete([part.n for part in parts], start=[part.start for part in parts])
    else:
        action = gym.Tuple(parts)
    return Spaces(gym.Box(-np.inf, np.inf, (observation_size,), np.float32), action)


def _space_of(values: Numbers) -> gym.Space[Any]:
    low, high = values.min(), values.max()
    if (values == values.round()).all() and high - low < _MOST_OPTIONS and abs(low) < 2**53:
        return gym.Discrete(int(high - low) + 1, start=int(low))
    if np.float32(low) == np.float32(high):
        low, high = low - abs(low) / 2, high + abs(high) / 2
    return gym.Box(np.array([low], np.float32), np.array([high], np.float32))


def fill(layout: Layout, table: Table, names: Sequence[str], numbers: Mapping[str, Numbers]) -> Columns:
    """The columns, end to end, as the space's leaves. Those of a Dict are matched by name."""
    leaves, key = layout.leaves, f"data.columns.{layout.role}"
    if len(leaves) > 1 and any(isinstance(k, str) for leaf in leaves.values() for k in leaf.keys):
        if sorted(names) != sorted(leaves) or any(numbers[n].shape[1] != leaves[n].size for n in names):
            sizes = ", ".join(f"{quoted(path)} of size {leaf.size}" for path, leaf in leaves.items())
            raise InputError(f"{table.path}: {key} must name a column for each part of the Dict: {sizes}.")
        names = list(leaves)
    owners = [name for name in names for _ in range(numbers[name].shape[1])]
    if len(owners) != (size := sum(leaf.size for leaf in leaves.values())):
        raise InputError(
            f"{table.path}: {key} gives {len(owners)} numbers a row, and the space {layout.space} has {size}. "
            "Name a column for each."
        )
    values, filled, start = np.hstack([numbers[name] for name in names]), {}, 0
    for path, leaf in leaves.items():
        part = values[:, start : start + leaf.size]
        wrong = np.zeros(part.shape, bool)
        if (options := leaf.categories()) is not None:
            wrong = (part != part.round()) | (part < options[0]) | (part >= options[0] + options[1])
        elif isinstance(leaf.space, gym.Box):
            with np.errstate(invalid="ignore", over="ignore"):
                stored = part.astype(leaf.dtype)
            wrong = ~np.isfinite(stored) if leaf.dtype.kind == "f" else stored != part
            if layout.role == "action":  # Environments do give observations beyond their bounds.
                low, high = leaf.space.low.ravel(), leaf.space.high.ravel()
                # Learners clip a continuous action that is past its bounds, unless it is ten times as far out.
                width = np.nan_to_num(high.astype(np.float64) - low, posinf=0)
                room = 4.5 * width if leaf.dtype.kind == "f" else 0
                wrong |= (stored < low - room) | (stored > high + room)
        for index in np.flatnonzero(wrong.any(axis=0)):
            problem = f"is outside the {layout.role} space, {leaf.space}. Mend the cell or the space."
            refuse_rows(table, owners[start + index], wrong[:, index], problem)
        filled[path] = part.astype(leaf.dtype).reshape(len(part), *leaf.shape)
        start += leaf.size
    return filled
