"""Reads the column `candidates`, in which each cell lists a decision's candidates."""

import json
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Array, InputError, Layout, Spaces, TableColumns
from relayrl_format_table.numbers import CANDIDATES, refuse_rows
from relayrl_format_table.table import Table


def split_off_candidates(
    spaces: Spaces, columns: TableColumns, observed: Sequence[str]
) -> tuple[Layout, list[str]]:
    """The layout of the observation without its candidates, and the columns that fill that."""
    if CANDIDATES not in observed or columns.episode is not None:
        raise InputError(
            f'With spaces.candidate, data.columns.observation must also name a column "{CANDIDATES}", whose cells '
            "are lists of rows. Each row of the table is then an episode, so leave data.columns.episode out."
        )
    assert isinstance(spaces.observation, gym.Dict)
    return Layout(spaces.observation["observation"]), [name for name in observed if name != CANDIDATES]


def read_candidates(table: Table, spaces: Spaces, action: str, chosen: Array) -> list[Array]:
    """For each row, its candidates as [1, count, ...]. `chosen` is the column named `action`."""
    layout, lists = Layout(gym.Dict({CANDIDATES: spaces.observations.leaves[CANDIDATES].space})), []
    for row, cell in enumerate(table.cells(CANDIDATES)):
        try:
            lists.append(layout.one({CANDIDATES: json.loads(cell)})[CANDIDATES])
        except (ValueError, RecursionError, InputError) as cause:
            why = cause if isinstance(cause, InputError) else "Write it like [[1, 0], [0, 2]]."
            raise table.bad_cell(row, CANDIDATES, f"is no list of candidates. {why}") from cause
    counts = np.array([each.shape[1] for each in lists])
    refuse_rows(table, action, chosen >= counts, "is not the index, from 0, of one of this row's candidates.")
    return lists
