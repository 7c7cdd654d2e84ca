"""`progress.csv`: a row per report."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from relayrl_core.data.files import write_atomically
from relayrl_core.training.report import COLUMNS, Report


def read_progress(file: Path) -> list[dict[str, str]]:
    """The whole rows. A kill may have cut the last one short."""
    text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))


class ProgressFile:
    def __init__(self, file: Path, steps: int) -> None:
        """Drops the rows past `steps`: a kill lost that work, and it will be done again."""
        self._file = file
        rows = [
            row
            for row in read_progress(file)
            if row.get("steps", "").isdecimal() and int(row["steps"]) <= steps
        ]
        self._columns = list(dict.fromkeys([*COLUMNS, *(filter(None, rows[0]) if rows else ())]))
        self._rewrite(rows)

    def add(self, report: Report) -> None:
        row = report.figures()
        if new := [name for name in row if name not in self._columns]:
            self._columns += new
            self._rewrite(read_progress(self._file))
        with self._file.open("a", encoding="utf-8", newline="") as file:
            self._writer(file).writerow(
                {k: f"{v:.7g}" if isinstance(v, float) else v for k, v in row.items()}
            )

    def _writer(self, file: Any) -> "csv.DictWriter[str]":
        return csv.DictWriter(file, self._columns, extrasaction="ignore", lineterminator="\n")

    def _rewrite(self, rows: Iterable[Mapping[str, str]]) -> None:
        writer = self._writer(text := io.StringIO())
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self._file, text.getvalue().encode())
