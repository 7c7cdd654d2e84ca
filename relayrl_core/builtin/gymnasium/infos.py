"""Reads a vector environment's `info`, in which each value has a row per copy, without a loop over the copies.

There, the entry "_key" says which copies gave a value for "key".
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_core import (
    Array,
    Columns,
    Flags,
    InputError,
    Integers,
    Layout,
    one_number,
    read_array,
    read_info,
)
from relayrl_core.builtin.gymnasium.checks import observation_columns

_FINAL_KEYS = ("final_obs", "_final_obs", "final_observation", "_final_observation")


def info_row(values: Any, index: int) -> Any:
    """One copy's part."""
    if not isinstance(values, Mapping):
        return values[index] if _has_rows(values) else values
    return {
        key: info_row(value, index) if f"_{key}" not in values or values[f"_{key}"][index] else None
        for key, value in values.items()
        if not (key.startswith("_") and key[1:] in values)
    }


def _has_rows(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def _take(values: Any, rows: Integers, copies: int) -> Any:
    """These copies' rows, copied, since an environment may reuse its buffers."""
    if isinstance(values, Mapping):
        return {key: _take(value, rows, copies) for key, value in values.items()}
    if not _has_rows(values):
        return values
    if len(values) != copies:  # It has no row per copy, and so holds for all.
        return [values] * len(rows)
    if hasattr(values, "detach"):  # A tensor, perhaps on a GPU.
        return read_array(values[rows], "info", values.shape[1:], np.dtype(float), True)
    return list(map(values.__getitem__, rows.tolist())) if isinstance(values, list | tuple) else values[rows]


def _find(infos: Mapping[str, Any], key: str) -> tuple[Any, Any]:
    """The values at `key`, which may be a path such as "a.b", and which copies gave one."""
    values: Any = infos
    given = np.True_
    for part in [key] if key in infos else key.split("."):
        if not isinstance(values, Mapping):
            return values, None  # There may be a dict for each copy.
        given = given & np.asarray(values.get(f"_{part}", True), bool)
        if (values := values.get(part)) is None:
            break
    return values, given


@attrs.frozen(eq=False)
class VectorInfos(Mapping[int, Mapping[str, Any]]):
    """`Outcome.infos`. One copy's info is put together only if it is asked for."""

    copies: Integers
    """In rising order."""
    rows: Any
    """A vector's info with a row for each of `copies`."""

    @classmethod
    def of(cls, infos: Any, over: Array) -> "VectorInfos":
        if isinstance(infos, Mapping):  # Final observations may be large, and an outcome has them already.
            infos = {key: value for key, value in infos.items() if key not in _FINAL_KEYS}
        return cls(copies := over.nonzero()[0], _take(infos, copies, len(over)))

    def __len__(self) -> int:
        return len(self.copies)

    def __iter__(self) -> Iterator[int]:
        return map(int, self.copies)

    def __getitem__(self, copy: int) -> Mapping[str, Any]:
        if (index := int(self.copies.searchsorted(copy))) == len(self) or self.copies[index] != copy:
            raise KeyError(copy)
        return info_row(self.rows, index) or {}

    def columns(self, keys: Sequence[str]) -> dict[str, Any]:
        """What `read_infos` returns."""
        columns = {}
        for key in ("is_success", *keys):
            values, given = _find(self.rows, key) if isinstance(self.rows, Mapping) else (self.rows, None)
            if values is not None:
                numbers = self._as_numbers(values)
                columns[key] = (
                    self._read_each(key)
                    if given is None or numbers is None
                    else np.where(given, numbers, np.nan)
                )
        return columns

    def _as_numbers(self, values: Any) -> Array | None:
        """A number for each copy, with NaN for None. Returns None for anything else."""
        if not _has_rows(values):
            return None if (shared := one_number(values)) is None else np.full(len(self), shared)
        if isinstance(values, list) or values.dtype == object:
            is_plain = all(map(_is_number, set(map(type, values))))
            return np.array(values, float) if is_plain else None
        try:
            return read_array(values, "info", (), np.dtype(float), True)
        except InputError:
            return None

    def _read_each(self, key: str) -> list[float]:
        """The slow way, which takes more kinds of value, and says what is wrong with the rest."""
        return [read_info(info, [key]).get(key, math.nan) for info in self.values()]


def _is_number(kind: type) -> bool:
    return issubclass(kind, int | float | np.bool_ | np.integer | np.floating | None)


def final_observations(infos: Mapping[str, Any]) -> Any:
    """Many simulators still use "final_observation", which was Gymnasium's key before 1.0."""
    return infos.get("final_obs", infos.get("final_observation"))


def read_finals(layout: Layout, finals: Any, over: Flags) -> tuple[Integers, Columns]:
    """The copies among those `over` that have a final observation, and those observations.

    `finals` is either like the vector's observations, or has an object or None for each copy.
    """
    rows = over.nonzero()[0]
    if finals is None:
        return rows[:0], {}
    if isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype == object):
        each = _take(finals, rows, len(over))
        is_given = np.fromiter(map(operator.is_not, each, itertools.repeat(None)), bool)
        rows, each = rows[is_given], list(itertools.compress(each, is_given))
        parts = {path: _pick(each, leaf.keys) for path, leaf in layout.leaves.items()}
    else:
        parts = {path: _take(part, rows, len(over)) for path, part in layout.split(finals).items()}
    return rows, observation_columns(layout, parts, len(rows)) if len(rows) else {}


def _pick(observations: list[Any], keys: Sequence[Any]) -> Any:
    """One leaf of each observation, stacked if they are arrays of one shape."""
    for key in keys:
        observations = list(map(operator.itemgetter(key), observations))
    if set(map(type, observations)) == {np.ndarray}:
        with contextlib.suppress(ValueError):
            return np.array(observations)
    return np.array(observations) if all(map(_is_number, set(map(type, observations)))) else observations
