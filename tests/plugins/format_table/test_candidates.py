"""A table in which each row lists its own candidates."""

import csv
import json

import pytest

from relayrl_core import (
    Agent,
    InputError,
    RelayError,
    TableColumns,
    check_config,
    find_task,
    read_document,
    read_trajectories,
)
from tests.shops import SPACES

ROWS = [
    {"age": 1, "visits": 2, "candidates": [[1, 2, 3]], "shown": 0, "clicked": 0},
    {"age": 3, "visits": 4, "candidates": [[4, 5, 6], [7, 8, 9.5]], "shown": 1, "clicked": 1},
]


def read(file, rows, observation=("age", "candidates", "visits"), delimiter=","):
    with file.open("w", newline="") as opened:
        if file.suffix == ".csv":
            csv.writer(opened, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
        else:
            opened.writelines(f"{json.dumps(row)}\n" for row in rows)
    (spaces,) = find_task(check_config(read_document({"spaces": SPACES}))).agents.values()
    columns = TableColumns(observation=observation, action="shown", reward="clicked")
    return list(read_trajectories(file, columns, spaces))


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
def test_each_row_keeps_its_own_number_of_candidates(tmp_path, name):
    for row, step in zip(ROWS, read(tmp_path / name, ROWS), strict=True):
        assert step.observations["candidates"].tolist() == [row["candidates"]]
        assert step.observations["observation"].tolist() == [[row["age"], row["visits"]]]
        assert (step.actions[0], step.rewards[0]) == (row["shown"], row["clicked"])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"shown": 2}, 'row 3, column "shown": "2" is not the index'),
        ({"candidates": []}, 'row 3, column "candidates": .* has 0 rows'),
        ({"candidates": [[1, 2, 3], [1]]}, r"row 3, .*candidates\[1\] has shape"),
        ({"candidates": "many"}, "row 3, .* is no list of candidates"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, change, problem):
    with pytest.raises(InputError, match=problem):
        read(tmp_path / "log.csv", [ROWS[0], ROWS[1] | change])


def test_the_column_of_candidates_must_be_named(tmp_path):
    with pytest.raises(InputError, match='must also name a column "candidates"'):
        read(tmp_path / "log.csv", ROWS, ("age", "visits"))


def test_the_commas_in_lists_do_not_hide_another_separator(tmp_path):
    rows = [ROWS[0] | {"age": "0,5"}, ROWS[1], ROWS[1] | {"age": "1,5", "candidates": [[1, 2, 3]] * 3}]
    steps = read(tmp_path / "log.csv", rows, delimiter=";")
    assert [step.observations["observation"][0, 0] for step in steps] == [0.5, 3, 1.5]
    assert [step.observations["candidates"].shape[1] for step in steps] == [1, 2, 3]


def test_without_spaces_the_refusal_asks_for_them(tmp_path):
    read(file := tmp_path / "log.jsonl", ROWS)
    with pytest.raises(InputError, match=r"Give \[spaces\] with candidate"):
        list(read_trajectories(file, TableColumns(observation=("age", "candidates"), action="shown")))


@pytest.mark.slow
def test_an_agents_own_learner_fills_its_replay_from_a_table_but_takes_no_data_path(tmp_path):
    read(file := tmp_path / "log.jsonl", ROWS)
    columns = {"observation": ["age", "visits", "candidates"], "action": "shown", "reward": "clicked"}
    tables = {"run": {"out": str(tmp_path / "run")}, "spaces": SPACES, "data": {"columns": columns}}
    tables |= {"agent": {"learn": True}, "algorithm": {"name": "dqn", "replay_from": str(file)}}
    with Agent(tables) as agent:
        assert agent.decide([1, 0], "key", candidates=[[1, 2, 3]]).value == 0
    tables |= {"data": {"path": str(file), "columns": columns}, "algorithm": {"name": "bandit"}}
    tables["run"] = {"out": str(tmp_path / "other")}
    with pytest.raises(RelayError, match=r"give that run as run\.start_from"), Agent(tables) as agent:
        agent.decide([1, 0], "key", candidates=[[1, 2, 3]])
