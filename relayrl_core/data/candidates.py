"""The space of a decision's candidates, whose number changes from one decision to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array
from relayrl_core.data.values import read_array
from relayrl_core.errors import InputError


class Candidates(gym.Box):
    """From 1 to `most` values of the Box `row`. The space's own shape is that of the longest list.

    A step has its candidates as an array of [1, count, *row.shape]. In a `Batch` the counts differ, so
    there the column holds objects: for each step, an array of [count, *row.shape].
    """

    def __init__(self, row: gym.Box, most: int) -> None:
        self.row, self.most = row, most
        low, high = (np.broadcast_to(bound, (most, *row.shape)) for bound in (row.low, row.high))
        super().__init__(low, high, dtype=np.dtype(row.dtype).type)

    def __repr__(self) -> str:
        return f"Candidates({self.row}, at most {self.most})"

    def read(self, values: Sequence[Any]) -> Array:
        """A copy of several lists of equally many candidates, as [lists, count, *row.shape]."""
        lists = [self._read_list(rows) for rows in values]
        if len({len(rows) for rows in lists}) != 1:
            raise InputError("One call takes observations with equally many candidates. Pass them in turn.")
        return np.array(lists)

    def _read_list(self, rows: Any) -> Array:
        if not isinstance(rows, list | tuple) and getattr(rows, "ndim", 0) == 0:
            raise InputError(f"candidates is a {type(rows).__name__}, but it must be a list of rows.")
        if not 1 <= len(rows) <= self.most:
            raise InputError(f"candidates has {len(rows)} rows. Give from 1 to max_candidates, {self.most}.")
        try:
            return read_array(rows, "candidates", self.row.shape, np.dtype(self.dtype), True)
        except InputError:
            for index, row in enumerate(rows):  # If one row is at fault, the error names that row.
                read_array(row, f"candidates[{index}]", self.row.shape, np.dtype(self.dtype), False)
            raise
