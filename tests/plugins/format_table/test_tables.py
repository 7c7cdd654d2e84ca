import csv
import json
import logging
import tomllib

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from gymnasium import spaces as gym
from hypothesis import given, settings, strategies as st

from relayrl_core import (
    ConfigError,
    InputError,
    Spaces,
    TableColumns,
    check,
    load_model,
    read_trajectories,
    registry,
    train,
)
from tests.processes import relayrl, relayrl_json
from tests.tasks import linear_onnx

KEYS = {"observation": "x", "action": "a", "reward": "r", "episode": "e"}
PLAIN = "e,x,a,r\n1,0.5,0,1\n1,1.5,1,2\n2,2.5,1,3\n"


def write(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def read(path, spaces=None, **keys):
    found = read_trajectories(path, TableColumns(**KEYS | keys), spaces)
    return [
        (each.observations.ravel().tolist(), each.actions.tolist(), each.rewards.tolist()) for each in found
    ]


@pytest.fixture
def log(tmp_path):
    def written(text, name="log.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return written


NUMBERS = st.floats(width=32, allow_nan=False, allow_infinity=False)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    name=st.sampled_from(["x", 'it\'s "x"; --', "t, °C", "*"]),
    steps=st.lists(
        st.tuples(st.sampled_from(["1", "01", "a,\nb"]), NUMBERS, st.booleans(), st.integers(-2, 5), NUMBERS),
        min_size=1,
        max_size=8,
    ),
)
def test_interleaved_steps_come_back_as_they_were_written(suffix, name, steps, tmp_path_factory):
    rows = [dict(zip(("e", name, "on", "a", "r"), step, strict=True)) for step in steps]
    episodes = {}
    for episode, x, on, action, reward in steps:
        for part, values in zip(
            episodes.setdefault(episode, ([], [], [])), ([x, on], [action], [reward]), strict=True
        ):
            part.extend(values)
    path = write(tmp_path_factory.mktemp("table") / f"log{suffix}", rows)
    assert read(path, observation=(name, "on")) == list(episodes.values())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "Heating log, March\n" + PLAIN.replace(",", ";").replace(".", ","),
        "# Exported: today\n# By: me\n" + PLAIN,
        "sep=,\n" + PLAIN,
        "Log,,,\n,,,\n" + PLAIN.replace("\n2", "\n\n,,,\n2") + "\n",
        PLAIN.replace(",", "\t"),
        PLAIN.replace("\n", ",\n"),
    ],
)
def test_a_spreadsheets_forms_read_alike(text, log):
    assert read(log(text)) == [([0.5, 1.5], [0, 1], [1, 2]), ([2.5], [1], [3])]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("2,,1,3", 'row 5, column "x": an empty cell'),
        ("2,NaN,1,3", 'row 5, column "x": "NaN"'),
        ("2,1e39,1,3", 'row 5, column "x".*float32'),
        ('2,1,1,"1,250"', 'row 5, column "r".*decimals or thousands'),
        ("2,1,2,3", 'row 5, column "a": "2" is outside'),
        ("2,1,0.5,3", 'row 5, column "a": "0.5" is outside'),
        (",1,1,3", 'row 5, column "e"'),
        ("2,1,5,1,3", "row 5 has 5 cells"),
        ("2,1,3", "row 5 has 3 cells"),
    ],
)
def test_a_bad_cell_is_refused_with_its_place(row, words, log):
    with pytest.raises(InputError, match=words):
        read(log(f"{PLAIN}{row}\n"), Spaces(gym.Box(0, 9, (1,)), gym.Discrete(2)))


def test_text_is_read_once_the_line_in_the_error_is_added(log):
    path = log("e,x,a,r\n1,1,off,0\n1,2,heat,0\n")
    with pytest.raises(InputError, match='row 2, column "a": "off" is text') as refusal:
        read(path)
    assert read(path, **tomllib.loads(str(refusal.value).splitlines()[-1])) == [([1, 2], [1, 0], [0, 0])]
    with pytest.raises(InputError, match=r'row 3, column "a": "heat" is not in'):
        read(path, categories={"a": ["off"]})


def test_inspect_lists_the_columns(log):
    assert relayrl_json("inspect", log(PLAIN)) == {
        "kind": "table",
        "columns": ["e", "x", "a", "r"],
        "rows": 3,
    }


def test_a_path_is_no_pattern_and_gives_no_column(log):
    log("e,x,a,r\n1,9,9,9\n", "a=7/it's 1.csv")
    assert read(log(PLAIN, "a=7/it's [1].csv"))[1] == ([2.5], [1], [3])


def test_a_folder_is_read_whole_and_an_episode_is_in_one_file(log, tmp_path):
    log(PLAIN)
    log("a,e,x,r\n4,3,7,8\n", "later/log.csv")
    assert sorted(read(tmp_path))[2] == ([7], [4], [8])
    log(PLAIN, "later/again.csv")
    with pytest.raises(InputError, match="also an episode of"):
        read(tmp_path)


def test_lists_fill_a_dict_by_name_and_mixed_actions_make_a_tuple(tmp_path):
    rows = [{"z": [1.0, 2.0], "b": n, "gear": n + 1, "gas": n / 2} for n in (0, 1)]
    path, columns = (
        write(tmp_path / "log.parquet", rows),
        TableColumns(observation=("z", "b"), action=("gear", "gas")),
    )
    action = next(read_trajectories(path, columns)).spaces.action
    assert action == gym.Tuple([gym.Discrete(2, start=1), gym.Box(0, 0.5, (1,))])
    spaces = Spaces(gym.Dict({"b": gym.Discrete(2), "z": gym.Box(0, 9, (2,))}), action)
    _, last = read_trajectories(path, columns, spaces)
    assert {key: part.tolist() for key, part in last.observations.items()} == {"b": [1], "z": [[1, 2]]}


@pytest.fixture
def heating(tmp_path):
    """The setting 3 pays above 0.5, and 2 below. The logger takes the right one 8 times in 10."""
    rng = np.random.default_rng(0)
    steps = zip(rng.random(300).tolist(), (rng.random(300) < 0.8).tolist(), strict=True)
    rows = [{"e": n, "x": x, "a": 2 + ((x > 0.5) == right), "r": right} for n, (x, right) in enumerate(steps)]
    return str(write(tmp_path / "heating.csv", rows))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "iql"])
def test_a_policy_is_learned_with_the_spaces_of_the_columns(name, heating, tmp_path, caplog):
    caplog.set_level(logging.INFO, "relayrl")
    config = {
        "run": {"updates": 300},
        "data": {"path": heating, "columns": KEYS},
        "algorithm": {"name": name},
    }
    model = load_model(train(config, tmp_path / "run").model)
    assert [model.act([0.1]), model.act([0.9])] == [2, 3]
    assert '["a"] for Discrete(2, start=2)' in caplog.text
    assert train(config | {"run": {"updates": 310}}, tmp_path / "run", resume=True).steps == 310


def test_a_replay_is_filled_from_a_table(log, tmp_path):
    config = {
        "run": {"steps": 8},
        "env": {"id": "CartPole-v1"},
        "data": {"columns": KEYS | {"observation": ["x"] * 4}},
        "algorithm": {"name": "dqn", "replay_from": str(log(PLAIN + "2,1,2,0\n"))},
    }
    with pytest.raises(ConfigError, match=r'replay_from.*row 5, column "a"'):
        train(config, tmp_path / "refused")
    log(PLAIN)
    assert train(config, tmp_path / "run").steps >= 8
    with pytest.raises(ConfigError, match=r"data\.path is missing"):
        check(config | {"algorithm": {"name": "dqn"}})


def test_iql_needs_the_rewards(heating, tmp_path):
    data = {"path": heating, "columns": {"observation": "x", "action": "a"}}
    with pytest.raises(ConfigError, match=r"data\.columns\.reward"):
        train({"run": {"updates": 1}, "data": data, "algorithm": {"name": "iql"}}, tmp_path / "run")


@pytest.mark.slow
def test_a_model_is_judged_on_a_table_once_its_columns_are_named(log, tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(linear_onnx())
    # The model takes action 1 here, which earned 1 with the weight 2, and 4 with the weight 4.
    path = log("seen,a,r,p\n" + '"[0,1,0,0]",1,1,0.5\n"[0,1,0,0]",1,4,0.25\n"[0,1,0,0]",0,9,0.5\n')
    refusal = relayrl("eval", model, "--logged", path, status=2).stderr
    assert '["seen", "a", "r", "p"]' in refusal
    assert "[data.columns]" in refusal
    keys = [
        f"--set=data.columns.{key}" for key in ("observation=seen", "action=a", "reward=r", "probability=p")
    ]
    assert "probability=COLUMN" in relayrl("eval", model, "--logged", path, *keys[:3], status=2).stderr
    assert relayrl_json("eval", model, "--logged", path, *keys)["mean_return"] == pytest.approx(3)


@pytest.mark.parametrize("columns", [None, TableColumns(**KEYS)])
def test_without_the_plugin_the_error_names_its_package(columns, log, monkeypatch):
    others = [offer for offer in registry().offers("format") if offer.name != "table"]
    monkeypatch.setattr(type(registry()), "offers", lambda *_: others)
    with pytest.raises(InputError, match="pip install relayrl-format-table"):
        read_trajectories(log(PLAIN), columns)


def test_an_action_a_little_past_its_bounds_is_left_to_be_clipped_and_a_far_one_is_refused(log):
    spaces = Spaces(gym.Box(-9, 9, (1,)), gym.Box(-2, 2, (1,)))
    assert read(log("e,x,a,r\n1,0,2.5,1\n"), spaces) == [([0], [[2.5]], [1])]
    with pytest.raises(InputError, match='row 2, column "a": "25" is outside'):
        read(log("e,x,a,r\n1,0,25,1\n"), spaces)
