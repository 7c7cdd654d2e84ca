"""The student's latest steps, each with the teacher's action."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import relayrl_nets as nets
from relayrl_core import Array, Batch, Columns, ConfigError, Floats, InputError, Integers, State

_PREFIX = "replay."
"""A run leaves a checkpoint's arrays of this prefix out of the copies that it keeps of earlier weights."""
_SEEN = "observations."


class Buffer:
    """A ring in which a trajectory's steps follow each other. The column `starts` marks where each begins."""

    def __init__(self, parts: nets.Parts, capacity: int) -> None:
        head, leaves = parts.head, parts.spaces.observations.leaves
        kinds: dict[str, tuple[tuple[int, ...], Any]] = {
            **{_SEEN + path: (leaf.shape, leaf.dtype) for path, leaf in leaves.items()},
            "carries": ((parts.encoder.carry_size,), np.float32),
            "masks": ((head.logits,), bool),
            "labels": ((len(head.choices) + head.parameters,), np.float32),
            "starts": ((), bool),
        }
        row = sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in kinds.values())
        if (room := nets.available_bytes()) is not None and row * capacity > room:
            raise ConfigError(
                f"algorithm.buffer_size is {capacity:,}, so the steps need {row * capacity / 2**30:,.1f} GiB of "
                f"memory, but only {room / 2**30:,.1f} GiB is available. Lower it to under {room // row:,}."
            )
        self._columns = {name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in kinds.items()}
        self._paths, self._capacity, self._written = list(leaves), capacity, 0

    def __len__(self) -> int:
        return min(self._written, self._capacity)

    def __getitem__(self, name: str) -> Array:
        return self._columns[name]

    def observations(self, rows: Integers) -> Columns:
        return {path: self._columns[_SEEN + path].take(rows, 0) for path in self._paths}

    def add(self, batch: Batch, labels: Floats) -> None:
        """`labels` are the teacher's actions, as `Head.encode` gives them."""
        if batch.carries is None and self["carries"].size:
            raise InputError("The student has a carry, but these steps have none. Let its own model act.")
        new = {_SEEN + path: column for path, column in batch.observations.items()} | {
            "carries": batch.carries if self["carries"].size else np.zeros((len(batch), 0)),
            "masks": np.ones((len(batch), 1), bool) if batch.masks is None else batch.masks,
            "labels": labels,
            "starts": np.roll(batch.at_steps(np.ones(len(batch.lengths), bool)), 1),
        }
        self._write(new, len(batch))

    def _write(self, columns: Mapping[str, Any], count: int) -> None:
        kept = min(count, self._capacity)
        slots = (self._written + np.arange(kept)) % self._capacity
        for name, column in self._columns.items():
            column[slots] = columns[name][count - kept :]
        self._written += kept
        self["starts"][self._written % self._capacity] = True  # The oldest step does not follow the newest.

    def state(self) -> State:
        """Views of the filled part."""
        arrays = {_PREFIX + name: column[: len(self)] for name, column in self._columns.items()}
        return State(arrays, {"replay": {"written": self._written}})

    def restore(self, state: State) -> None:
        """A buffer of another size takes the newest steps that fit."""
        saved = {name: state.arrays[_PREFIX + name] for name in self._columns}
        count, written = len(saved["starts"]), state.values["replay"]["written"]
        if count == self._capacity:
            for name, column in self._columns.items():
                column[...] = saved[name]
            self._written = written
        else:
            self._written, oldest = 0, written % max(count, 1)
            self._write({name: np.roll(column, -oldest, 0) for name, column in saved.items()}, count)
