"""Moves values of a Gymnasium space, however nested, to flat columns and back."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Columns, Flags, all_finite, any_outside
from relayrl_core.data.candidates import Candidates
from relayrl_core.data.values import read_array
from relayrl_core.errors import ConfigError, InputError

Space = gym.Space[Any]
_LEAF_KINDS = (gym.Box, gym.Discrete, gym.MultiDiscrete, gym.MultiBinary)
# For packages that bring a space of their own, the wrappers that they offer for it.
_OWN_WRAPPERS = {
    "minigrid": ' MiniGrid also has "minigrid.wrappers:ImgObsWrapper" for the image alone, and '
    '"minigrid.wrappers:FlatObsWrapper", which keeps the mission.'
}


def _is_supported(space: Space) -> bool:
    if isinstance(space, gym.Dict | gym.Tuple):
        return all(map(_is_supported, space.values() if isinstance(space, gym.Dict) else space))
    return isinstance(space, _LEAF_KINDS)


@attrs.frozen
class Leaf:
    """A part of a space that is a single array: a Box, a Discrete, a MultiDiscrete or a MultiBinary."""

    space: Space
    keys: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def has_values_outside(self, column: Array) -> bool:
        """Whether some row has a discrete value that the space lacks."""
        categories = self.categories()
        return categories is not None and any_outside(column.reshape(len(column), self.size), *categories)

    def beyond(self, column: Array, limit: float) -> Flags:
        """The rows with a value that is larger than `limit`, and that no bound of the space allows."""
        if (
            not isinstance(self.space, gym.Box)
            or not column.size
            or -limit <= float(column.min()) <= float(column.max()) <= limit
        ):
            return np.zeros(len(column), bool)
        # Some environments write "no bound" as the largest number that they have.
        largest = 1e38 if self.dtype.kind == "f" else 2.0**63
        low, high = (
            np.where(abs(b := bound.astype(np.float64)) < largest, b, 0)
            for bound in (self.space.low, self.space.high)
        )
        wrong = (column < np.minimum(low, -limit)) | (column > np.maximum(high, limit))
        return np.asarray(wrong.reshape(len(column), -1).any(axis=1))

    def categories(self) -> tuple[Array, Array] | None:
        """For each element, its lowest value and how many values it has. None for a Box."""
        if isinstance(self.space, gym.Discrete):
            return np.array([self.space.start], np.int64), np.array([self.space.n], np.int64)
        if isinstance(self.space, gym.MultiDiscrete):
            return self.space.start.astype(np.int64).ravel(), self.space.nvec.astype(np.int64).ravel()
        if isinstance(self.space, gym.MultiBinary):
            return np.zeros(self.size, np.int64), np.full(self.size, 2, np.int64)
        return None


class Layout:
    """The leaves of a space, by dotted path. `role` names the space in errors."""

    def __init__(self, space: Space, role: str = "observation") -> None:
        self.space = space
        self.role = role
        self.leaves: dict[str, Leaf] = {}
        self.candidates: str | None = None
        """The path of the leaf whose number of rows varies, if there is one."""
        for leaf in self._walk(space, ()):
            path = ".".join(map(str, leaf.keys))
            if path in self.leaves or (leaf.keys and not path):
                raise ConfigError(f'The {role} space has an ambiguous path "{path}". Rename that key.')
            self.leaves[path] = leaf
            if type(leaf.space) is Candidates:
                self.candidates = path
        if not self.leaves:
            raise ConfigError(f"The {role} space is empty: {space}. Give it a Box or a Discrete.")
        self.discrete = {
            path: leaf for path, leaf in self.leaves.items() if not isinstance(leaf.space, gym.Box)
        }
        self.flat, self._is_choice = "" in self.leaves, isinstance(space, gym.Discrete)

    def _walk(self, space: Space, keys: tuple[str | int, ...]) -> Iterator[Leaf]:
        if isinstance(space, gym.Dict):
            for key, child in space.spaces.items():
                yield from self._walk(child, (*keys, key))
        elif isinstance(space, gym.Tuple):
            for index, child in enumerate(space.spaces):
                yield from self._walk(child, (*keys, index))
        elif isinstance(space, _LEAF_KINDS):
            yield Leaf(space, keys, tuple(int(n) for n in space.shape or ()), np.dtype(space.dtype))
        else:
            raise ConfigError(
                f"The space of {self.name('.'.join(map(str, keys)))} is {type(space).__name__}, which is not "
                "supported. Wrap the environment so that it uses Box, Discrete, MultiDiscrete or "
                f"MultiBinary, alone or in a Dict or Tuple.{self._filter_advice(space)}"
            )

    def _filter_advice(self, refused: Space) -> str:
        if self.role != "observation" or not isinstance(self.space, gym.Dict | gym.Tuple):
            return ""
        parts = self.space.spaces
        pairs = parts.items() if isinstance(parts, dict) else enumerate(parts)
        if not (kept := [key for key, part in pairs if _is_supported(part)]):
            return ""
        advice = (
            ' To leave that part out, add [[env.wrappers]] with name = "gymnasium.wrappers:FilterObservation" '
            f"and kwargs = {{ filter_keys = {json.dumps(kept, default=str)} }}."
        )
        return advice + _OWN_WRAPPERS.get(type(refused).__module__.partition(".")[0], "")

    def name(self, path: str) -> str:
        if self.candidates and self.role == "observation":
            return path  # The keys are "observation" and "candidates", which a user gives separately.
        return f"{self.role}.{path}" if path else self.role

    def unpack_masked(self, observation: Any, mask: Any) -> tuple[Any, Any]:
        """PettingZoo's tutorial packs an observation with its mask, and gives only the observation's space."""
        if self.flat and type(observation) is dict and "observation" in observation:
            return observation["observation"], observation.get("action_mask") if mask is None else mask
        return observation, mask

    def split(self, value: Any) -> dict[str, Any]:
        """The value's parts by path, unchecked and uncopied."""
        if self.flat:
            return {"": value}
        parts = {}
        for path, leaf in self.leaves.items():
            part = value
            try:
                for key in leaf.keys:
                    part = part[key]
            except (KeyError, IndexError, TypeError):
                raise InputError(f"{self.name(path)} is missing. The space is {self.space}.") from None
            parts[path] = part
        return parts

    def split_each(self, values: Sequence[Any]) -> dict[str, Any]:
        """For each path, that part of every value."""
        if self.flat:
            return {"": values}
        rows = [self.split(value) for value in values]
        return {path: [row[path] for row in rows] for path in self.leaves}

    def one(self, value: Any, *, within: bool = True) -> Columns:
        """A checked copy of one value, as columns of one row. With `within`, discrete parts must be in range."""
        return {path: self._convert(path, part, False, within) for path, part in self.split(value).items()}

    def many(self, values: Any) -> Columns:
        """A checked copy of several values: either a list of values, or one value with a batch axis."""
        parts = self.split_each(values) if isinstance(values, list) else self.split(values)
        columns = {path: self._convert(path, part, True) for path, part in parts.items()}
        if len({len(column) for column in columns.values()}) > 1:
            raise InputError(
                f"The parts of the {self.role}s have different numbers of rows. Make them equal."
            )
        return columns

    def _convert(self, path: str, part: Any, batched: bool, within: bool = True) -> Array:
        leaf, name = self.leaves[path], self.name(path)
        if type(leaf.space) is Candidates:
            column = leaf.space.read(part if batched else [part])
        else:
            column = read_array(part, name, leaf.shape, leaf.dtype, batched)
        if not all_finite(column):
            raise InputError(f"{name} holds a NaN or an infinity. Pass finite numbers.")
        if within and path in self.discrete and leaf.has_values_outside(column):
            raise InputError(f"{name} is outside its space, {leaf.space}.")
        return column

    def nest(self, parts: Mapping[str, Any]) -> Any:
        """Puts parts, by path, into the space's own dicts and tuples."""
        if self.flat:
            return parts[""]
        if self.candidates and parts[self.candidates].dtype == object:
            parts = {**parts, self.candidates: np.stack(parts[self.candidates])}
        ordered = (parts[path] for path in self.leaves)

        def build(space: Space) -> Any:
            if isinstance(space, gym.Dict):
                return {key: build(child) for key, child in space.spaces.items()}
            if isinstance(space, gym.Tuple):
                return tuple(build(child) for child in space.spaces)
            return next(ordered)

        return build(self.space)

    def row(self, columns: Columns, index: int) -> Any:
        """A copy of one row, as `env.step` takes it. A Discrete becomes an `int`."""
        if self.flat:
            return int(columns[""][index]) if self._is_choice else columns[""][index, ...].copy()
        return self.nest(
            {
                path: int(column[index])
                if isinstance(self.leaves[path].space, gym.Discrete)
                else column[index, ...].copy()
                for path, column in columns.items()
            }
        )

    def rows(self, columns: Columns) -> list[Any]:
        """Every row, as `row` gives it."""
        if self.flat and (self._is_choice or columns[""].ndim > 1):
            return columns[""].tolist() if self._is_choice else [*columns[""].copy()]
        return [self.row(columns, index) for index in range(len(next(iter(columns.values()))))]

    def zeros(self, rows: int) -> Columns:
        """Rows of zeros, or of the lowest value where a discrete leaf has its own start."""
        columns = {path: np.zeros((rows, *leaf.shape), leaf.dtype) for path, leaf in self.leaves.items()}
        for path, leaf in self.leaves.items():
            if (categories := leaf.categories()) is not None:
                columns[path][...] = categories[0].reshape(leaf.shape)
        return columns
