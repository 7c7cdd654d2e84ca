"""Finds masks, and flattens those that have the structure of their action space."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Flags
from relayrl_core.data.layout import Layout, Space
from relayrl_core.data.values import bounded_array
from relayrl_core.errors import InputError

KEY = "action_mask"
_SPARE_FLAGS = 4096
"""A mask with up to this many flags too many is still read whole, so that the error can give its length."""


def mask_paths(observed: Iterable[str], actions: Layout) -> list[str]:
    """The paths in an observation that hold its mask, in the order of the action's choices."""
    paths = [path for path in observed if path == KEY or path.startswith(f"{KEY}.")]
    if len(paths) < 2:
        return paths
    places = {path: _place(path.removeprefix(KEY), actions) for path in paths}
    if not (unknown := [path for path, place in places.items() if place is None]):
        return sorted(paths, key=lambda path: places[path] or 0)
    is_named = any(isinstance(key, str) for leaf in actions.leaves.values() for key in leaf.keys)
    if is_named and not unknown[0].removeprefix(KEY).replace(".", "").isdecimal():
        raise InputError(
            f"observation.{unknown[0]} names no part of the actions, {actions.space}. Match their keys."
        )
    return paths


def _place(part: str, actions: Layout) -> int | None:
    """The index of the first action leaf that overlaps this part of a mask, such as ".move". None if none does."""
    for index, path in enumerate(actions.leaves):
        if f"{part}.".startswith(f".{path}.") or f".{path}.".startswith(f"{part}."):
            return index
    return None


def mask_array(mask: Any, size: int, name: str = "mask") -> Array:
    """A copy of a mask that should have `size` flags. Its length and its values are not checked yet."""
    try:
        return bounded_array(mask, size)
    except (ValueError, TypeError, OverflowError) as cause:
        raise InputError(
            f"The {name} is not an array of length {size}: {cause}. Use true and false, or 1 and 0."
        ) from cause


def flatten_mask(space: Space, mask: Any, name: str = "mask") -> Array:
    """A copy of one mask as one row. The mask may be nested like the action `space`; a None allows all."""
    parts: list[Any]
    if mask is None:
        return np.ones(_width(space), bool)
    if isinstance(mask, Mapping):
        if not isinstance(space, gym.Dict) or not mask.keys() <= space.spaces.keys():
            raise InputError(
                f"The {name} has the keys {list(mask)}, but its actions are {space}. Match them."
            )
        parts = [_part(child, mask.get(key), f"{name}.{key}") for key, child in space.spaces.items()]
    elif not isinstance(mask, tuple | list) or all(np.isscalar(part) for part in mask):
        return mask_array(mask, _width(space), name).ravel()
    elif isinstance(space, gym.Tuple) and len(space) == len(mask):
        parts = [_part(child, mask[index], f"{name}.{index}") for index, child in enumerate(space.spaces)]
    elif isinstance(space, gym.MultiDiscrete) and space.shape == (len(mask),) and len(mask) > 1:
        parts = [_part(gym.Discrete(n), mask[index], f"{name}.{index}") for index, n in enumerate(space.nvec)]
    else:
        parts, room = [], _width(space) + _SPARE_FLAGS
        for part in mask:
            parts.append(flatten_mask(space, part, name))
            # Each None stands for a whole mask, so a short list could fill the memory.
            if (room := room - max(len(parts[-1]), 1)) < 0:
                raise InputError(f"The {name} is far too long: its length must be {_width(space)}.")
    return np.concatenate(parts)


def _part(space: Space, mask: Any, name: str) -> Array:
    # Parts of the wrong lengths could add up to the right one.
    if len(flat := flatten_mask(space, mask, name)) != _width(space):
        raise InputError(f"The {name} has length {len(flat)}, but for {space} it must be {_width(space)}.")
    return flat


def _width(space: Space) -> int:
    if isinstance(space, gym.Dict):
        return sum(map(_width, space.spaces.values()))
    if isinstance(space, gym.Tuple):
        return sum(map(_width, space.spaces))
    if isinstance(space, gym.MultiBinary):
        return 2 * int(np.prod(space.shape))
    if isinstance(space, gym.MultiDiscrete):
        return int(space.nvec.sum())
    return int(space.n) if isinstance(space, gym.Discrete) else 0


def read_masks(masks: Any, rows: int, width: int) -> Flags:
    """A boolean copy of `masks`, [rows, width], true where they are non-zero."""
    given = mask_array(masks, rows * width)
    if not width:
        raise InputError("A mask was given, but the action space has no discrete choice. Leave the mask out.")
    if given.dtype.kind not in "biuf" or (given.dtype.kind == "f" and np.isnan(given).any()):
        raise InputError(
            "The mask holds a NaN or something that is no number. Use true and false, or 1 and 0."
        )
    if given.size != rows * width or (rows > 1 and len(given) != rows):
        each = f" for each of {rows} observations" if rows > 1 else ""
        raise InputError(f"The mask has shape {given.shape}, but its length must be {width}{each}.")
    result: Flags = given.reshape(rows, width) != 0
    return result
