"""What a gradient step is given."""

import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from relayrl_nets.arrays import Array

Steps = types.SimpleNamespace
"""A minibatch's columns as attributes, each a tensor, a dict of tensors, or None."""
Numbers = Mapping[str, float | bool | None]
Path = tuple[str, str | None]


class FixedColumns(dict[str, Any]):
    """Columns that nobody will change, so an engine may keep its copy of them from one run to the next."""


@attrs.define(eq=False)
class Minibatch:
    """`columns` has arrays with a row per step, dicts of such arrays, or None for what is absent."""

    columns: Mapping[str, Any]
    rows: Array | slice | None = None
    """Which of their rows, if not all. Minibatches with the same `columns` object share one upload of it."""
    numbers: Numbers = attrs.field(factory=dict)
    """Those that differ between the minibatches of a run."""
    measured: bool = True
    """Whether its figures are wanted."""


def arrays_of(columns: Mapping[str, Any]) -> Iterator[tuple[Path, Any]]:
    for name, column in columns.items():
        if isinstance(column, dict):
            yield from (((name, key), array) for key, array in column.items())
        elif column is not None:
            yield (name, None), column


def describe(columns: Mapping[str, Any]) -> tuple[tuple[object, ...], list[Any]]:
    """All about them that a recorded step depends on, and their distinct arrays in order."""
    places: dict[int, int] = {}
    kinds, arrays = [], list[Any]()
    for path, array in arrays_of(columns):
        if (place := places.setdefault(id(array), len(arrays))) == len(arrays):
            arrays.append(array)
        kinds.append((path, array.shape[1:], array.dtype, place))
    return tuple(kinds), arrays


def map_columns(function: Callable[[Path, Any], Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """Applies `function` to each array. One that stands in several places is taken once."""
    result: dict[str, Any] = {name: {} if isinstance(c, dict) else None for name, c in columns.items()}
    done: dict[int, Any] = {}
    for (name, key), array in arrays_of(columns):
        if id(array) not in done:
            done[id(array)] = function((name, key), array)
        result[name] = done[id(array)] if key is None else result[name] | {key: done[id(array)]}
    return result


def cut_columns(columns: Mapping[str, Any], rows: slice) -> dict[str, Any]:
    return map_columns(lambda _, array: array[rows], columns)


def count_rows(arrays: Iterable[Any]) -> int:
    counts = set(map(len, arrays))
    if len(counts) != 1 or 0 in counts:
        raise ValueError(
            f"A minibatch's arrays must all have one number of rows, above 0, not {sorted(counts)}."
        )
    return counts.pop()


def is_setting(number: object) -> bool:
    """None and booleans reach a step's function as they are, so that it may branch on them."""
    return number is None or number is True or number is False


class Figures:
    """What the steps of a run report. Of a figure with dimensions, it keeps the last step's."""

    def __init__(self) -> None:
        self.numbers: list[tuple[Sequence[str], Sequence[float], float]] = []
        """Some figures' names, their totals, and how many steps those cover."""
        self.arrays: dict[str, Array] = {}

    def means(self) -> dict[str, Any]:
        if len(self.numbers) == 1 and self.numbers[0][2] == 1:
            return dict(zip(*self.numbers[0][:2], strict=True), **self.arrays)
        totals, counts = dict[str, float](), dict[str, float]()
        for names, values, steps in self.numbers:
            for name, value in zip(names, values, strict=True):
                totals[name] = totals.get(name, 0) + value
                counts[name] = counts.get(name, 0) + steps
        return {name: total / counts[name] for name, total in totals.items()} | self.arrays
