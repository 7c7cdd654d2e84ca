"""`progress.csv`: a row per report. The file may cover months, so it is never read into memory whole."""

import csv
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from relayrl_core import InputError, Report, atomic_path, reading

_LONGEST_LINE = 1 << 17
_log = logging.getLogger("relayrl")


def _lines(file: Path, errors: str) -> Iterator[str]:
    """The file's complete lines. A kill may have cut the last line short."""
    with reading(file, InputError), file.open(encoding="utf-8-sig", errors=errors) as opened:
        while (line := opened.readline(_LONGEST_LINE)).endswith("\n"):
            yield line
        if len(line) == _LONGEST_LINE:
            raise ValueError("a line is too long")


def read_progress(file: Path, errors: str = "strict") -> Iterator[dict[str, str]]:
    try:
        yield from csv.DictReader(_lines(file, errors)) if file.exists() else ()
    except UnicodeDecodeError as cause:
        raise InputError(f"{file}: not UTF-8 text. Save the file as UTF-8.") from cause
    except (ValueError, csv.Error) as cause:
        raise InputError(f"{file} is not a run's progress ({cause}). Restore it, or move it away.") from cause


class ProgressFile:
    def __init__(self, file: Path, steps: int) -> None:
        """Drops the rows past `steps`: a kill lost those steps, and the run will take them again."""
        self._file, self._columns = file, list(Report.columns)
        self._unwritten: list[dict[str, Any]] = []
        self._rewrite(
            r for r in self._rows() if (r.get("steps") or "").isdecimal() and int(r["steps"][:20]) <= steps
        )

    def _rows(self) -> Iterator[dict[str, str]]:
        try:
            yield from read_progress(self._file, "replace")
        except InputError as cause:
            kept = self._file.replace(self._file.with_suffix(".damaged.csv"))
            _log.warning(
                "%s The run goes on with the rows before the damage. The file is now %s.", cause, kept
            )

    def add(self, report: Report) -> None:
        self._unwritten.append(
            {k: f"{v:.7g}" if isinstance(v, float) else v for k, v in report.numbers().items()}
        )
        try:
            if new := dict.fromkeys(
                name for row in self._unwritten for name in row if name not in self._columns
            ):
                self._rewrite(self._rows(), new)
            with self._file.open("a", encoding="utf-8", newline="") as file:
                _writer(file, self._columns).writerows(self._unwritten)
            self._unwritten.clear()
        except PermissionError:
            if len(self._unwritten) == 1:
                _log.warning("%s is locked, as by a spreadsheet. Its rows wait until it is free.", self._file)

    def _rewrite(self, rows: Iterable[Mapping[str, str]], new: Iterable[str] = ()) -> None:
        first = next(rows := iter(rows), {})
        columns = list(dict.fromkeys([*self._columns, *filter(None, first), *new]))
        with atomic_path(self._file) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            (writer := _writer(file, columns)).writeheader()
            writer.writerows([first] if first else [])
            writer.writerows(rows)
        self._columns = columns


def _writer(file: Any, columns: list[str]) -> "csv.DictWriter[str]":
    return csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
