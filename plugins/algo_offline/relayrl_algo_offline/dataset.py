"""All the recorded steps, in memory."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import relayrl_nets as nets
from relayrl_core import Batch, Columns, ConfigError, Head

Rows = NDArray[np.int64]


class Dataset:
    """A step's row is followed by that of the observation that it led to, so each trajectory has one more row."""

    def __init__(self, batches: Iterable[Batch], head: Head, held_out: float) -> None:
        self._columns: dict[str, NDArray[Any]] = {}
        self._size, episodes, self.masked = 0, dict[bytes, int](), False
        for batch in batches:
            if not (count := len(batch)):
                continue
            episode = episodes.setdefault(
                batch.stream_ids.tobytes() + batch.episodes.tobytes(), len(episodes)
            )
            self.masked |= batch.masks is not None
            parts = {f"observations.{path}": column for path, column in batch.observations.items()} | {
                "actions": head.encode(batch.actions),
                "rewards": np.asarray(batch.rewards, np.float32),
                "terminated": batch.at_steps(batch.terminated),
                "masks": np.ones((count, head.logits), bool) if batch.masks is None else batch.masks,
                "episodes": np.full(count, episode + 1, np.int32),
                "places": np.arange(count, dtype=np.int32) + int(batch.first_steps[0]),
            }
            self._make_room(parts, count + 1)
            for name, part in parts.items():
                self._columns[name][self._size : self._size + count] = part
            for path, final in batch.final_observations.items():
                self._columns[f"observations.{path}"][self._size + count] = final[0]
            self._size += count + 1
        self._resize(self._size)
        # Evenly spread, and at least one of two.
        kept = np.zeros(len(episodes) + 1, bool)
        count = max(round(held_out * len(episodes)), 1) if held_out and len(episodes) > 1 else 0
        kept[np.linspace(len(episodes), 0, count, endpoint=False).astype(int)] = True
        numbers = self._columns["episodes"]
        self.held_out = np.flatnonzero(kept[numbers])
        self.training = np.flatnonzero(~kept[numbers] & (numbers > 0))

    def _make_room(self, like: dict[str, NDArray[Any]], rows: int) -> None:
        self._columns = self._columns or {
            name: np.zeros((0, *a.shape[1:]), a.dtype) for name, a in like.items()
        }
        if self._size + rows > (capacity := len(self._columns["rewards"])):
            wanted, row = (self._size + rows) * 9 // 8, sum(array[:1].nbytes for array in like.values())
            if (room := nets.available_bytes()) is not None and 2 * (wanted - capacity) * row > room:
                raise ConfigError(
                    f"data.path will not fit in memory: its first {self._size:,} steps take "
                    f"{self._size * row / 2**30:,.1f} GiB, and {room / 2**30:,.1f} GiB is left. Use fewer episodes."
                )
            self._resize(wanted)

    def _resize(self, rows: int) -> None:
        for column in self._columns.values():
            column.resize((rows, *column.shape[1:]), refcheck=False)  # In place, so it is never held twice.

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name]

    def observations(self, rows: Rows) -> Columns:
        prefix = "observations."
        return {
            k.removeprefix(prefix): a.take(rows, 0) for k, a in self._columns.items() if k.startswith(prefix)
        }

    @functools.cached_property
    def previous(self) -> Rows:
        """For each row, that of the step which led to it, or -1. It may lie in an earlier piece of the episode."""
        previous, steps = np.full(self._size, -1), np.flatnonzero(self["episodes"])
        previous[steps + 1] = steps
        for run in self.episodes(steps):
            previous[run[1:]] = run[:-1]
        return previous

    def episodes(self, rows: Rows) -> list[Rows]:
        """Those rows, in runs of consecutive steps. An episode's pieces are joined, wherever they lie."""
        rows = rows[np.lexsort((self["places"][rows], self["episodes"][rows]))]
        breaks = (np.diff(self["episodes"][rows]) != 0) | (np.diff(self["places"][rows]) != 1)
        return np.split(rows, np.flatnonzero(breaks) + 1)
