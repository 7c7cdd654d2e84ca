"""Gathers the rows of tables into trajectories."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from relayrl_core import InputError, Spaces, TableColumns, Trajectory
from relayrl_format_table.candidates import read_candidates, split_off_candidates
from relayrl_format_table.numbers import Numbers, read_numbers, refuse_rows
from relayrl_format_table.spaces import fill, infer_spaces
from relayrl_format_table.table import Table, quoted, read_table

_log = logging.getLogger("relayrl")


def read_episodes(
    files: Sequence[Path], columns: TableColumns, spaces: Spaces | None
) -> Iterator[Trajectory]:
    observed, acted = _listed(columns.observation), _listed(columns.action)
    context = None
    if spaces is not None and spaces.observations.candidates:
        context, observed = split_off_candidates(spaces, columns, observed)
    numeric = [*observed, *acted, *_listed(columns.reward), *_listed(columns.probability)]
    if unused := sorted(columns.categories.keys() - {*observed, *acted}):
        raise InputError(
            f"data.columns.categories has {quoted(unused[0])}, which is no column of the observation or the "
            "action. Remove it. A reward or a probability must be a number."
        )
    tables = [read_table(file, [*numeric, *_listed(columns.episode)]) for file in files]
    parsed = [(table, read_numbers(table, numeric, columns.categories)) for table in tables if table.rows]
    if not parsed:
        raise InputError(f"{files[0]} has no rows below its header. Give a table with a row for each step.")
    if spaces is None:
        actions = [(name, _joined(parsed, name)) for name in acted]
        _, first_numbers = parsed[0]
        observation_size = sum(first_numbers[name].shape[1] for name in observed)
        spaces = infer_spaces(observation_size, actions, columns.categories)
        _log.info(
            "The observation %s is taken for %s, and the action %s for %s. To choose others, add [spaces].",
            *(quoted(observed), spaces.observation, quoted(acted), spaces.action),
        )
    file_of: dict[str, Path] = {}
    count = 0
    for table, numbers in parsed:
        layout = context or spaces.observations
        observations, chosen = (
            fill(layout, table, observed, numbers),
            fill(spaces.actions, table, acted, numbers),
        )
        lists = read_candidates(table, spaces, acted[0], chosen[""]) if context else None
        rewards = (
            np.zeros(len(table.rows)) if columns.reward is None else _single(table, columns.reward, numbers)
        )
        log_probs = _log_probs(table, columns.probability, numbers, spaces)
        for rows in _episode_rows(table, columns.episode, file_of):
            seen = layout.nest({path: part[rows] for path, part in observations.items()})
            yield Trajectory(
                id=f"table-{count}-0",
                actor_id="table",
                episode=count,
                observations=seen if lists is None else {"candidates": lists[rows[0]], "observation": seen},
                actions=spaces.actions.nest({k: part[rows] for k, part in chosen.items()}),
                rewards=rewards[rows].astype(np.float32),
                versions=np.full(len(rows), -1, np.int64),
                log_probs=None if log_probs is None else log_probs[rows].astype(np.float32),
                # A table has no final observation, and only a terminated episode can do without one.
                terminated=True,
                spaces_json=spaces.text,
            )
            count += 1
    _log.info(
        "Read %d rows as %d episodes. The last row of each is taken for the end of its task.",
        *(sum(len(table.rows) for table in tables), count),
    )


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _joined(parsed: Sequence[tuple[Table, Mapping[str, Numbers]]], name: str) -> Numbers:
    for table, numbers in parsed:
        if numbers[name].shape[1] != parsed[0][1][name].shape[1]:
            raise table.bad_cell(0, name, f"has another length than in {parsed[0][0].path}. Mend it.")
    return np.vstack([numbers[name] for _, numbers in parsed])


def _single(table: Table, name: str, numbers: Mapping[str, Numbers]) -> Numbers:
    if numbers[name].shape[1] != 1:
        raise table.bad_cell(0, name, "is a list. Name a column with one number a row.")
    return numbers[name][:, 0]


def _log_probs(
    table: Table, name: str | None, numbers: Mapping[str, Numbers], spaces: Spaces
) -> Numbers | None:
    """None for continuous actions: a logged density is not comparable with that of our scaled actions."""
    if name is None or len(spaces.actions.discrete) < len(spaces.actions.leaves):
        return None
    chances = _single(table, name, numbers)
    problem = "is not the probability of an action that was taken. It must be above 0 and at most 1."
    refuse_rows(table, name, (chances <= 0) | (chances > 1 + 1e-6), problem)
    return np.log(chances)


def _episode_rows(table: Table, name: str | None, file_of: dict[str, Path]) -> list[list[int]]:
    """Each episode's rows in the file's order. They need not be adjacent, but must all be in one file."""
    if name is None:
        return [[row] for row in range(len(table.rows))]
    episodes: dict[str, list[int]] = {}
    for row, episode in enumerate(table.cells(name)):
        if episode.lower() in ("", "nan"):
            raise table.bad_cell(row, name, "names no episode. Fill it in, or remove the row.")
        if file_of.setdefault(episode, table.path) != table.path:
            problem = f"is also an episode of {file_of[episode]}. Give each its own name, or join the files."
            raise table.bad_cell(row, name, problem)
        episodes.setdefault(episode, []).append(row)
    return list(episodes.values())
