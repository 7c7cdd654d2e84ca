import contextlib
import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from relayrl_core import InputError
from tests.plugins.sink_files.stock import FORMAT, RUST, episode, exact, read, store


def resaved(text, change=lambda row: row, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(map(change, csv.reader(io.StringIO(text))))
    return out.getvalue()


def european(row):
    return [*row[:18], row[18].replace(".", ","), row[19].upper(), row[20]]


FORMS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + resaved(text, european, delimiter=";"),
    "tabs": lambda text: resaved(text, delimiter="\t", quoting=csv.QUOTE_ALL),
    "blank rows": lambda text: "\nMy episodes\n" + text.replace("\n", "\n\n" + "," * 20 + "\n"),
    "columns moved and added": lambda text: resaved(text, lambda row: ["x", *reversed(row), ""]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_saved_by_a_spreadsheet_reads_the_same(form, tmp_path):
    store("csv", tmp_path, [episode()])
    (tmp_path / "rust.csv").write_text(RUST, "utf-8")
    before = exact(read(tmp_path))
    for file in tmp_path.iterdir():
        file.write_text(FORMS[form](file.read_text("utf-8")), "utf-8", newline="")
    assert exact(read(tmp_path)) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.25", "", "reward"),
        ("1.25", '"1,250"', "decimals or thousands"),
        ("1.25", "1e39", "too large"),
        ("1.25,false", "1.25,perhaps", "done"),
        ("1700000001", "1.7E+09", "timestamp"),
        ("[3.0,4.0]", "[3.0]", "do not fit"),
        ("[3.0,4.0]", "[3.0,true]", "obs_f32"),
        ("[3.0,4.0]", "[3.0,1e99]", "out of range"),
        ('[2],"[3.0,4.0]"', "[1],[3.0]", "when the trajectory began"),
        ('NdArray(F32),[2],"[3.0,4.0]"', ",,", "empty"),
        ('F32),[2],"[3.0', 'F33),[2],"[3.0', "dtype"),
        ("[2,0]", "[2,256]", "act_binary"),
        (",,,1.25,", ",", "cells"),
        ('""}}"', '""}"', "aux_data"),
        ('""}}"', '""}}', "end of data"),
    ],
)
def test_a_damaged_row_is_named_by_its_line(old, new, message, tmp_path):
    (file := tmp_path / "a.csv").write_text(RUST.replace(old, new).replace("\n", "\n\n"), "utf-8")
    with pytest.raises(InputError, match=rf"a\.csv: line 5 .*{message}"):
        read(file)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1)])
def test_another_encoding_is_named(encoding, line, tmp_path):
    (file := tmp_path / "a.csv").write_text(RUST, encoding)
    assert FORMAT.recognises(file)
    with pytest.raises(InputError, match=f"line {line} is not UTF-8"):
        read(file)


@pytest.mark.parametrize("terminated", [True, False])
@pytest.mark.parametrize("lost", [1, 2, -1])
def test_a_lost_row_is_noticed(lost, terminated, tmp_path):
    store("csv", tmp_path, [episode(terminated=terminated)])
    (file,) = tmp_path.iterdir()
    lines = file.read_text().splitlines()
    del lines[lost]
    file.write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"line 2 .*(missing|lost)"):
        read(file)


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(where=st.floats(0, 1), cut=st.integers(0, 9), text=st.text('",[]{}:-09e.\n\\', max_size=3))
def test_any_edit_is_read_or_refused_as_input(where, cut, text):
    with tempfile.TemporaryDirectory() as name:
        nested = {"a": episode().observations, "b": (episode().actions,)}
        store("csv", Path(name), [episode(observations=nested, final_observation={"a": 1.0})])
        (file,) = Path(name).iterdir()
        whole = file.read_text()
        start = int(where * len(whole))
        file.write_text(whole[:start] + text + whole[start + cut :])
        with contextlib.suppress(InputError):
            assert FORMAT.describe(file)["steps"] in (0, 3)
