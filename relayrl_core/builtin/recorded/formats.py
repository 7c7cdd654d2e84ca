"""Finds the plugin that can read a path."""

import os
from collections.abc import Iterator
from pathlib import Path

from relayrl_core import Context, Format, InputError, Spaces, TableColumns, Trajectory, registry

_TABLE = "table"


def find_format(path: Path, by_suffix: bool = False) -> Format | None:
    """With `by_suffix`, a file that no format recognises goes to a format with its suffix, for the error."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    # Any CSV file is a table, so the formats for particular kinds of CSV file are asked first.
    offers = sorted(registry().offers("format"), key=lambda offer: offer.name == _TABLE)
    formats = [offer.build(offer.config(), Context()) for offer in offers]
    named = [
        f
        for f in formats
        if by_suffix
        and path.is_file()
        and path.name.lower() != "metadata.json"
        and path.suffix.lower() in getattr(f, "suffixes", ())
    ]
    return next((each for each in formats if each.recognises(path)), next(iter(named), None))


def missing_file_sinks() -> str:
    installed = any(offer.name == "trajectories" for offer in registry().offers("format"))
    return "" if installed else " CSV and Arrow trajectories need: pip install relayrl-sink-files"


def read_trajectories(
    path: str | os.PathLike[str], columns: TableColumns | None = None, spaces: Spaces | None = None
) -> Iterator[Trajectory]:
    """The trajectories in a file, or in a folder and its subfolders.

    With `columns`, the files are tables with a row for each step. Their cells fill `spaces`, which
    by default come from the columns.
    """
    path = Path(path)
    found = find_format(path, by_suffix=columns is None)
    if columns is None and found is not None and (found.recognises(path) or not _is_table(path)):
        return found.trajectories(path)
    if columns is None and not _is_table(path):
        raise InputError(
            f"{path}: no installed plugin finds trajectories here.{missing_file_sinks()}"
            + " For a folder of tables with a row for each step, add [data.columns]." * path.is_dir()
        )
    if (
        table := next((offer for offer in registry().offers("format") if offer.name == _TABLE), None)
    ) is None:
        raise InputError(
            f"{path}: a table with a row for each step needs: {registry().install_command('format', _TABLE)}"
            + missing_file_sinks()
        )
    trajectories: Iterator[Trajectory] = table.build(table.config(), Context()).trajectories(
        path, columns, spaces
    )
    return trajectories


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")
