"""The newest decisions and their rewards, oldest first."""

from collections.abc import Mapping

import numpy as np

from relayrl_algo_bandit.features import Pairs
from relayrl_core import Array, Floats

_NAMES = ("contexts", "options", "rewards")


class Replay:
    """Of a decision's candidates it holds only the chosen one, which is all that its reward tells of."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._columns: list[Array] = []
        self._start = self._stop = 0

    def __len__(self) -> int:
        return self._stop - self._start

    def add(self, pairs: Pairs, rewards: Floats) -> None:
        parts = (pairs.contexts, pairs.options, rewards)
        if not self._columns or self._stop + len(rewards) > len(self._columns[0]):
            self._make_room(parts)
        for column, part in zip(self._columns, parts, strict=True):
            column[self._stop : self._stop + len(part)] = part
        self._stop += len(rewards)
        self._start = max(self._start, self._stop - self.capacity)

    def _make_room(self, parts: tuple[Array, ...]) -> None:
        """Moves the rows to the front of new arrays with room to spare, so that the newest rows are always a view."""
        held, rows = self._held(), (len(self) + len(parts[0])) * 5 // 4 + 1024
        self._columns = [np.empty((rows, *part.shape[1:]), part.dtype) for part in parts]
        for column, old in zip(self._columns, held, strict=False):
            column[: len(old)] = old
        self._start, self._stop = 0, len(self)

    def _held(self) -> list[Array]:
        return [column[self._start : self._stop] for column in self._columns]

    def take(self, rows: slice | Array) -> tuple[Pairs, Floats]:
        """Row -1 is the newest."""
        contexts, options, rewards = (column[rows] for column in self._held())
        return Pairs(contexts, options), rewards

    def state(self) -> dict[str, Array]:
        return {f"replay.{name}": column for name, column in zip(_NAMES, self._held(), strict=False)}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        self._columns, self._start, self._stop = [], 0, 0
        if "replay.rewards" in arrays:
            contexts, options, rewards = (arrays[f"replay.{name}"] for name in _NAMES)
            self.add(Pairs(contexts, options), rewards)
