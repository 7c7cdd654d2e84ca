"""What the Rust crates expect of our files, and what we make of theirs."""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from relayrl_core import InputError, read_trajectories
from tests.plugins.sink_files.stock import ACTOR, FORMAT, HEADER, RUST, episode, exact, ids, read, store


def table_of(path):
    return pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all()


def save_table(table, path):
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture
def rust(tmp_path):
    (path := tmp_path / "rust.csv").write_text(RUST, "utf-8")
    return path


def test_three_actions_take_four_rows_with_each_reward_a_row_late(tmp_path):
    store("csv", tmp_path, [episode(terminated=False, truncated=True, final_observation=np.ones(2))])
    (file,) = tmp_path.iterdir()
    assert re.fullmatch(rf"{ACTOR}_traj_4_actions_\d+\.csv", file.name)
    assert file.read_text().splitlines()[0] == HEADER
    rows = rows_of(file)
    assert [row["reward"] for row in rows] == ["0.0", "1.0", "2.0", "3.0"]
    assert [row["done"] for row in rows] == ["false", "false", "false", "true"]
    assert list(rows[1].values())[:13] == [
        *("NdArray", ACTOR, "1700000000", "NdArray(F32)", "[2]", "[2.0,3.0]", "", ""),
        *("NdArray(I64)", "[]", "", "", "[1,0,0,0,0,0,0,0]"),
    ]
    assert not any(list(rows[3].values())[3:18])
    assert json.loads(rows[3]["aux_data"])["truncated"] == {"Bool": True}
    tags = {tag for row in rows for value in json.loads(row["aux_data"]).values() for tag in value}
    assert tags == {"Bool", "I64", "String"}


def test_a_cut_piece_has_no_further_row(tmp_path):
    store("csv", tmp_path, [episode(terminated=False)])
    (file,) = tmp_path.iterdir()
    assert [row["done"] for row in rows_of(file)] == ["false"] * 3


def test_arrow_has_rusts_names_and_column_types(tmp_path):
    store("single", tmp_path, [episode(observations=np.ones((3, 1), np.uint8))])
    (file,) = tmp_path.iterdir()
    assert re.fullmatch(rf"{ACTOR}_traj_4_actions_\d+\.arrow", file.name)
    table = table_of(file)
    wanted = {"backend": "string", "reward": "float", "done": "bool", "timestamp": "uint64"}
    wanted |= {"agent_id": "string", "aux_data": "string"}
    for name in ("obs", "act", "mask"):
        wanted |= {
            f"{name}_dtype": "string",
            f"{name}_shape": "list<item: uint64>",
            f"{name}_binary": "binary",
        }
        wanted |= {f"{name}_f32": "list<item: float>", f"{name}_f64": "list<item: double>"}
    assert {field.name: str(field.type) for field in table.schema} == wanted
    assert table["obs_dtype"].to_pylist() == ["Tch(U8)"] * 3 + [None]


def test_a_rust_episode_keeps_the_sum_of_its_rewards(rust):
    (found,) = read_trajectories(rust)
    assert found.rewards.tolist() == [1.75, 2.0]
    assert found.observations.tolist() == [[1, 2.5], [3, 4]]
    assert exact(found.actions) == exact(np.array([[257], [2]], np.int16))
    assert found.masks.tolist() == [[True, False], [True, True]]
    assert (found.raw_actions, found.terminated, found.truncated) == (True, True, False)
    assert (found.actor_id, found.timestamp) == (ACTOR, 1700000000)


def test_rusts_bfloat16_reads_as_float32_and_a_last_row_needs_no_actor(rust):
    text = RUST.replace("NdArray(I16)", "Tch(Bf16)").replace("[1,1]", "[192,63]").replace("[2,0]", "[0,192]")
    rust.write_text(text.replace(f"{ACTOR},1700000007", ",1700000007"), "utf-8")
    (found,) = read(rust)
    assert exact(found.actions) == exact(np.array([[1.5], [-2]], np.float32))
    assert found.terminated


def test_equal_rust_files_have_different_ids_that_survive_conversion(tmp_path):
    (folder := tmp_path / "rust").mkdir()
    for ending in ("_10", "", "_2"):
        (folder / f"{ACTOR}_traj_3_actions{ending}.csv").write_text(RUST, "utf-8")
    assert len(set(ids(folder))) == 3
    assert ids(folder)[2:] == ids(folder / f"{ACTOR}_traj_3_actions_10.csv")
    FORMAT.convert(folder, tmp_path / "arrow")
    assert ids(tmp_path / "arrow") == ids(folder)


def test_conversion_there_and_back_gives_the_same_bytes(rust, tmp_path):
    assert FORMAT.convert(rust, tmp_path / "a.arrow") == []
    assert table_of(tmp_path / "a.arrow")["timestamp"].to_pylist() == [1700000000, 1700000001, 1700000007]
    assert FORMAT.convert(tmp_path / "a.arrow", tmp_path / "b.csv") == []
    assert (tmp_path / "b.csv").read_text("utf-8") == RUST


def test_arrow_is_read_by_column_name_and_conversion_names_further_columns(rust, tmp_path):
    FORMAT.convert(rust, tmp_path / "a.arrow")
    table = table_of(tmp_path / "a.arrow").replace_schema_metadata(None)
    table = table.select(sorted(set(table.column_names) - {"aux_data"})).append_column("mine", [[1, 2, 3]])
    save_table(table, tmp_path / "b.arrow")
    assert exact(read(tmp_path / "b.arrow")) == exact(read(rust))
    (note,) = FORMAT.convert(tmp_path / "b.arrow", tmp_path / "b.csv")
    assert '"mine"' in note


def test_conversion_that_is_refused_changes_nothing(rust, tmp_path):
    (tmp_path / "taken.arrow").write_text("mine")
    store("csv", folder := tmp_path / "folder", [episode()])
    (folder / "z.csv").write_text(RUST.replace("1.25", "much"), "utf-8")
    before = sorted(tmp_path.rglob("*"))
    for source, target, message in [
        (rust, "taken.arrow", "already exists"),
        (rust, "same.csv", r"End the name in \.arrow"),
        (folder, ".", "already exists"),
        (folder, "one.arrow", "converts to a folder"),
        (folder, "new", r"z\.csv: line 3"),
        (folder / "z.csv", "new.arrow", r"z\.csv: line 3"),
        (tmp_path, "both", "Arrow"),
    ]:
        with pytest.raises(InputError, match=message):
            FORMAT.convert(source, tmp_path / target)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "taken.arrow").read_text() == "mine"


def test_a_newer_format_is_refused_by_name(tmp_path):
    store("csv", tmp_path, [episode()])
    (file,) = tmp_path.iterdir()
    FORMAT.convert(file, arrow := tmp_path / "a.arrow")
    file.write_text(file.read_text().replace('format"":{""I64"":1', 'format"":{""I64"":7'))
    save_table(table_of(arrow).replace_schema_metadata({"relayrl.format": "7"}), arrow)
    for path in (file, arrow):
        with pytest.raises(InputError, match="format version 7"):
            read(path)


def test_a_cut_arrow_file_is_named(rust, tmp_path):
    FORMAT.convert(rust, arrow := tmp_path / "a.arrow")
    arrow.write_bytes(arrow.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"a\.arrow: this is not a whole Arrow file"):
        read(tmp_path)


def test_runs_bundles_and_other_tables_are_not_recognised(rust, tmp_path):
    (tmp_path / "progress.csv").write_text("steps,reward,done\n1,2,3\n")
    assert FORMAT.recognises(rust)
    assert FORMAT.recognises(tmp_path)
    assert FORMAT.describe(tmp_path)["ignored"] == ["progress.csv"]
    assert not FORMAT.recognises(tmp_path / "progress.csv")
    assert not FORMAT.recognises(tmp_path / "missing.csv")
    for mark in ("config.toml", "metadata.json"):
        (tmp_path / mark).touch()
        assert not FORMAT.recognises(tmp_path)
        (tmp_path / mark).unlink()


def test_a_row_that_is_not_done_is_one_step(tmp_path):
    row = f"NdArray,{ACTOR},5,NdArray(F32),[1],[7.0],,,NdArray(F32),[1],[8.0],,,,,,,,1.25,false,{{}}"
    (tmp_path / "own.csv").write_text(f"{HEADER}\n{row}\n")
    files = [tmp_path / "own.csv"]
    if samples := os.environ.get("RELAYRL_SAMPLES"):
        (sample,) = Path(samples, "trajectories").glob("*_traj_1_actions.csv")
        files.append(sample)
    for number, file in enumerate(files):
        facts = FORMAT.describe(file)
        assert (facts["trajectories"], facts["steps"], facts["total_reward"]) == (1, 1, 1.25)
        assert not read(file)[0].complete
        FORMAT.convert(file, tmp_path / f"{number}.arrow")
        FORMAT.convert(tmp_path / f"{number}.arrow", tmp_path / f"{number}.csv")
        assert (tmp_path / f"{number}.csv").read_text().splitlines() == file.read_text().splitlines()
