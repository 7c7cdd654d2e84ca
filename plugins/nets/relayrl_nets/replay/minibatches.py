"""Draws minibatches from a replay, several at a time, since a small draw is all overhead."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array
from relayrl_nets.engines.minibatch import FixedColumns

_PREFIX = "drawn."
# A minibatch that is drawn ahead cannot have the steps that come meanwhile. They are at most this share of the replay.
_MOST_MISSED = 0.01
# Draws fall on multiples of one of these numbers of steps. A run is saved and scored only then, mostly at round
# numbers.
_PERIODS = (100, 50, 25, 5)


class DrawnAhead:
    """`draw(rows)` gives columns.

    At most `most` minibatches of `size` rows are drawn together. A step earns `ratio` of them.
    """

    def __init__(self, draw: Callable[[int], Mapping[str, Any]], size: int, most: int, ratio: float) -> None:
        self._draw, self._size, self._most, self._ratio = draw, size, most, ratio
        self._columns, self._start, self.left = FixedColumns(), 0, 0

    def draw(self, due: int, seen: int, stored: int) -> None:
        """Draws the minibatches that are `due` after `seen` steps, and those that will be before the next draw."""
        period = next((n for n in _PERIODS if n <= min(_MOST_MISSED * stored, self._most / self._ratio)), 1)
        self.left = min(due + int((period - 1 - seen % period) * self._ratio), self._most)
        self._columns, self._start = FixedColumns(self._draw(self.left * self._size)), 0

    def take(self) -> tuple[FixedColumns, slice]:
        start = self._start
        self._start, self.left = start + self._size, self.left - 1
        return self._columns, slice(start, self._start)

    def state(self) -> tuple[dict[str, Array], list[str]]:
        """The rows that are left, so that a checkpoint changes nothing of what follows, and the names of all
        columns.
        """
        if not self.left:
            return {}, []
        return {_PREFIX + name: a[self._start :] for name, a in self._columns.items() if a is not None}, list(
            self._columns
        )

    def restore(self, arrays: Mapping[str, Array], names: list[str]) -> None:
        self._columns = FixedColumns(
            {name: np.array(arrays[key]) if (key := _PREFIX + name) in arrays else None for name in names}
        )
        self._start, self.left = 0, len(self._columns["rewards"]) // self._size if names else 0
