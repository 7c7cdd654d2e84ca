"""`progress.csv`: a row per report."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from relayrl_core.data.files import write_atomically
from relayrl_core.runs.report import COLUMNS, Report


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
        # Every cell is a number, so none needs quotes, and a row is written hundreds of times a second.
        values = map(row.get, self._columns)
        cells = ["" if v is None else f"{v:.7g}" if isinstance(v, float) else str(v) for v in values]
        with self._file.open("ab", buffering=0) as file:
            file.write(f"{','.join(cells)}\n".encode())

    def _rewrite(self, rows: Iterable[Mapping[str, str]]) -> None:
        writer = csv.DictWriter(
            text := io.StringIO(), self._columns, extrasaction="ignore", lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self._file, text.getvalue().encode())
