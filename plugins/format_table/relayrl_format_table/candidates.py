"""Reads the column `candidates`, in which each cell lists a decision's candidates."""

import json
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Array, InputError, Layout, Spaces, TableColumns
from relayrl_format_table.numbers import refuse_rows
from relayrl_format_table.table import Table

NAME = "candidates"


def split_off_candidates(
    spaces: Spaces, columns: TableColumns, observed: Sequence[str]
) -> tuple[Layout, list[str]]:
    """The layout of the observation without its candidates, and the columns that fill that."""
    if NAME not in observed or columns.episode is not None:
        raise InputError(
            f'With spaces.candidate, data.columns.observation must also name a column "{NAME}", whose cells are lists '
            "of rows. Each row of the table is then an episode, so leave data.columns.episode out."
        )
    assert isinstance(spaces.observation, gym.Dict)
    return Layout(spaces.observation["observation"]), [name for name in observed if name != NAME]


def read_candidates(table: Table, spaces: Spaces, action: str, chosen: Array) -> list[Array]:
    """For each row, its candidates as [1, count, ...]. `chosen` is the column named `action`."""
    layout, lists = Layout(gym.Dict({NAME: spaces.observations.leaves[NAME].space})), []
    for row, cell in enumerate(table.cells(NAME)):
        try:
            lists.append(layout.one({NAME: json.loads(cell)})[NAME])
        except (ValueError, RecursionError, InputError) as cause:
            why = cause if isinstance(cause, InputError) else "Write it like [[1, 0], [0, 2]]."
            raise table.bad_cell(row, NAME, f"is no list of candidates. {why}") from cause
    counts = np.array([each.shape[1] for each in lists])
    refuse_rows(table, action, chosen >= counts, "is not the index, from 0, of one of this row's candidates.")
    return lists
