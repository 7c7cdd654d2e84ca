"""Reads a file's cells as text, and finds its header."""

import contextlib
import glob
import json
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import attrs

from relayrl_core import InputError

Row = Sequence[str | None]

# With a header, or without padding, DuckDB would take the rows above a ragged one for a title and drop them.
# No cell is the null string, so an empty cell is "" and only one that the row lacks is None.
_CSV = """read_csv(?, header = false, comment = '', all_varchar = true, null_padding = true,
    nullstr = '\x01', sample_size = -1, parallel = false, hive_partitioning = false)"""
_JSON_LINES = """read_json(?, format = 'newline_delimited', records = true, sample_size = -1,
    map_inference_threshold = -1, field_appearance_threshold = 0, hive_partitioning = false)"""
_PARQUET = "read_parquet(?, hive_partitioning = false)"
READERS = {".csv": _CSV, ".tsv": _CSV, ".jsonl": _JSON_LINES, ".ndjson": _JSON_LINES, ".parquet": _PARQUET}
_MOST_TITLE_ROWS = 100


def quoted(value: object) -> str:
    """As TOML writes it."""
    return json.dumps(value, ensure_ascii=False)


def tidy(text: str) -> str:
    """Without the differences that a reader cannot see."""
    return unicodedata.normalize("NFC", text.strip())


@attrs.frozen
class Table:
    path: Path
    names: list[str]
    rows: list[Row]
    """Those below the header that are not empty."""
    numbers: list[int]
    """Where each row stands in the file, from 1."""

    def cells(self, name: str) -> list[str]:
        if tidy(name) not in self.names:
            raise InputError(
                f"{self.path} has no column {quoted(name)}. In [data.columns], choose from {quoted(self.names)}."
            )
        if self.names.count(tidy(name)) > 1:
            raise InputError(f"{self.path} has several columns named {quoted(name)}. Rename all but one.")
        index = self.names.index(tidy(name))
        return [tidy(row[index] or "") for row in self.rows]

    def bad_cell(self, row: int, name: str, problem: str) -> InputError:
        cell = self.cells(name)[row]
        shown = quoted(cell[:60]) if cell else "an empty cell"
        return InputError(f"{self.path}: row {self.numbers[row]}, column {quoted(name)}: {shown} {problem}")


def read_table(path: Path, wanted: Collection[str] = ()) -> Table:
    """`wanted` are names that the header should have, which tell it from the rows of a title."""
    names, rows = _fetch(path)
    header = 0
    if READERS[path.suffix.lower()] == _CSV and rows:
        header, names = _find_header(rows, wanted)
        if _count_wanted(names, wanted) < len(set(wanted)):
            # DuckDB guesses the separator that gives the most cells, so the commas in cells of lists mislead it.
            for separator in ";\t":
                with contextlib.suppress(InputError):
                    other = _fetch(path, separator)[1]
                    other_header, other_names = _find_header(other, wanted)
                    if _count_wanted(other_names, wanted) > _count_wanted(names, wanted):
                        rows, header, names = other, other_header, other_names
    filled = [n for n, row in enumerate(rows, 1) if n > header and any(cell and cell.strip() for cell in row)]
    for number in filled if header else ():
        _check_width(path, number, rows[number - 1], names)
    return Table(path, [tidy(name) for name in names], [rows[number - 1] for number in filled], filled)


def _count_wanted(row: Row, wanted: Collection[str]) -> int:
    return len({tidy(cell) for cell in row if cell} & {tidy(name) for name in wanted})


def _find_header(rows: Sequence[Row], wanted: Collection[str]) -> tuple[int, list[str]]:
    """The first row with the most of the `wanted` names, and then the most cells: its number and its cells."""

    def likeness(row: Row) -> tuple[int, int]:
        return _count_wanted(row, wanted), sum(map(bool, row))

    header = max(rows[:_MOST_TITLE_ROWS], key=likeness)
    return rows.index(header) + 1, [cell for cell in header if cell is not None] or [""]


def _check_width(path: Path, number: int, row: Row, names: Sequence[str]) -> None:
    """A cell too many or too few would move those after it into another column."""
    named = len(names) - (len(names) > 1 and not names[-1])  # The header may end in a separator.
    if row[named - 1] is None or any(row[len(names) :]):
        count = sum(cell is not None for cell in row)
        raise InputError(
            f"{path}: row {number} has {count} cells, and the header has {len(names)}. Mend or remove that row."
        )


def _fetch(path: Path, separator: str | None = None) -> tuple[list[str], Sequence[Row]]:
    import duckdb

    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(
            f"{path}: [data.columns] is for a table, whose name ends in {', '.join(READERS)}. "
            "Rename the file, or remove [data.columns]."
        )
    # DuckDB takes a path for a pattern, and a relative one may look like an address.
    parameters = [glob.escape(str(path.absolute()))]
    if separator is not None:
        reader, parameters = reader.replace("?", "?, delim = ?"), [*parameters, separator]
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**offline, "temp_directory": ""}) as connection:
            found = connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {reader}", parameters)
            return [column[0] for column in found.description], found.fetchall()
    except (duckdb.Error, UnicodeError) as cause:
        # The rest of DuckDB's message is advice on its own options.
        reason = " ".join(str(cause).partition("Possible")[0].partition("The search space")[0].split())
        remedy = {_PARQUET: "Write it again", _JSON_LINES: "Give it one JSON object on each line"}.get(
            reader, "Save it again as UTF-8, with one kind of line ending"
        )
        raise InputError(f"{path} cannot be read as a table ({reason:.400}). {remedy}.") from cause
