"""A ring of the latest steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relayrl_core import ConfigError

Rows = dict[str, NDArray[Any]]


class Replay:
    """Named columns with a row per step. Each takes its shape and dtype from the first rows."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added = capacity, 0
        self._columns: Rows = {}

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, rows: Rows) -> None:
        count = len(next(iter(rows.values())))
        places = np.arange(self._added, self._added + count)[-self._capacity :] % self._capacity
        for name, values in rows.items():
            if name not in self._columns:
                self._columns[name] = np.zeros((self._capacity, *values.shape[1:]), values.dtype)
            self._columns[name][places] = values[-self._capacity :]
        self._added += count

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        places = rng.integers(len(self), size=count)
        return {name: column[places] for name, column in self._columns.items()}

    def state(self) -> Rows:
        stored = {f"replay.{name}": column[: len(self)] for name, column in self._columns.items()}
        return stored | {"replay_sizes": np.array([self._capacity, self._added])}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        capacity, added = arrays["replay_sizes"].tolist()
        if capacity != self._capacity:
            raise ConfigError(f"algorithm.buffer_size was {capacity} in the checkpoint. Set it back.")
        self._added, self._columns = 0, {}
        if added:
            self.add({k.removeprefix("replay."): a for k, a in arrays.items() if k.startswith("replay.")})
        self._added = added
