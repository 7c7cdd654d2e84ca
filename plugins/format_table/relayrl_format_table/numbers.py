"""Turns cells into numbers. Refuses a cell that is no number, or an ambiguous one such as 1,234."""

import json
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from relayrl_format_table.table import Table, quoted, tidy

Numbers = NDArray[np.float64]

CANDIDATES = "candidates"
"""The column in which each cell lists a decision's candidates."""
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "inf", "-inf", "infinity", "-infinity"}
_MOST_CATEGORIES_SHOWN = 50


def read_numbers(
    table: Table, names: Collection[str], categories: Mapping[str, Sequence[str]]
) -> dict[str, Numbers]:
    """Each column as [rows, width]. The width is 1, unless its cells are lists."""
    cells = {name: table.cells(name) for name in names}
    decimal_comma = any(
        "," in cell and _WITH_COMMA.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
        for name in cells.keys() - categories.keys()
        for cell in cells[name]
    )
    return {name: _column(table, name, cells[name], categories.get(name), decimal_comma) for name in names}


def _column(
    table: Table, name: str, cells: list[str], options: Sequence[str] | None, decimal_comma: bool
) -> Numbers:
    indices = {tidy(option): [float(index)] for index, option in enumerate(options or ())}
    rows: list[list[float]] = []
    for row, cell in enumerate(cells):
        values = _parse(cell, decimal_comma) if options is None else indices.get(cell)
        if values is None and options is not None:
            raise table.bad_cell(row, name, "is not in data.columns.categories. Add it there, or mend it.")
        if values is None:
            raise table.bad_cell(row, name, _why_no_number(name, cell, cells))
        if rows and len(values) != len(rows[0]):
            remedy = "Give [spaces] with candidate and max_candidates." if name == CANDIDATES else "Mend it."
            raise table.bad_cell(
                row, name, f"has {len(values)} numbers, and the first row has {len(rows[0])}. {remedy}"
            )
        rows.append(values)
    numbers = np.array(rows)
    refuse_rows(table, name, ~(abs(numbers) <= np.finfo(np.float32).max), "is not a finite float32. Mend it.")
    return numbers


def refuse_rows(table: Table, name: str, wrong: NDArray[np.bool_], problem: str) -> None:
    """Raises for the first row in which something is `wrong`."""
    if wrong.any():
        raise table.bad_cell(int(np.argwhere(wrong)[0, 0]), name, problem)


def _parse(cell: str, decimal_comma: bool) -> list[float] | None:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(cell):
        return None if decimal_comma and _MAYBE_THOUSANDS.fullmatch(cell) else [float(cell)]
    if decimal_comma and _WITH_COMMA.fullmatch(cell):
        return [float(cell.replace(",", "."))]
    if cell.lower() in _TRUTHS:
        return [_TRUTHS[cell.lower()]]
    if cell.startswith("["):
        try:
            return np.array(json.loads(cell), np.float64).ravel().tolist() or None
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None
    return None


def _why_no_number(name: str, cell: str, cells: list[str]) -> str:
    if _MAYBE_THOUSANDS.fullmatch(cell):
        return "may have decimals or thousands. Write numbers with a decimal point, and no separator of thousands."
    words = sorted(set(cells) - {""})
    if (
        cell.lower() in _MISSING
        or len(words) > _MOST_CATEGORIES_SHOWN
        or any(word.startswith("[") or _NUMBER.fullmatch(word.replace(",", ".")) for word in words)
    ):
        return "is not a number. Mend it, or remove the row."
    return (
        "is text. To read the column's values as 0, 1, 2 and so on, list them in that order "
        f"under [data.columns]:\ncategories.{quoted(name)} = {quoted(words)}"
    )
