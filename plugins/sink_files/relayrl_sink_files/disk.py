"""Chooses CSV or Arrow by a file's suffix, and turns the disk's failures into clear errors."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from relayrl_core import InputError, RelayError
from relayrl_sink_files import csv_file
from relayrl_sink_files.rows import Block, Row


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise RelayError(
            f"{path}: cannot be written ({cause.strerror or cause}). "
            "Free some space or mend the folder, then try again."
        ) from cause


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise InputError(f"{path}: cannot be read ({cause.strerror or cause}). Check the path.") from cause


def read_rows(path: Path, notes: list[str]) -> Iterator[Row]:
    with reading(path):
        if path.suffix.lower() == ".arrow":
            from relayrl_sink_files import arrow_file  # Imports pyarrow, which CSV does not need.

            yield from arrow_file.read_rows(path, notes)
        else:
            yield from csv_file.read_rows(path, notes)


def write_rows(path: Path, suffix: str, rows: Block | Iterable[Row]) -> None:
    if suffix == ".arrow":
        from relayrl_sink_files import arrow_file

        arrow_file.write_blocks(path, [rows] if isinstance(rows, Block) else map(Block.of_row, rows))
    else:
        csv_file.write_rows(path, rows.rows() if isinstance(rows, Block) else rows)
