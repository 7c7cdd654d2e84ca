"""Tables, for `inspect` and `read_trajectories`."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relayrl_core import InputError, Spaces, TableColumns, Trajectory
from relayrl_format_table.episodes import read_episodes
from relayrl_format_table.table import READERS, quoted, read_table

_EXAMPLE = """
[data.columns]
observation = ["COLUMN", "COLUMN"]  # what the policy sees
action = "COLUMN"
reward = "COLUMN"       # optional for bc
episode = "COLUMN"      # optional: without it, each row is an episode of one step
probability = "COLUMN"  # of the action that was taken; only for eval --logged

On the command line, give each as --set data.columns.action=COLUMN."""


class Tables:
    def recognises(self, path: Path) -> bool:
        return path.suffix.lower() in READERS and path.is_file() and path.stat().st_size > 0

    def describe(self, path: Path) -> Mapping[str, Any]:
        table = read_table(path)
        return {"kind": "table", "columns": table.names, "rows": len(table.rows)}

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        raise InputError(
            f"{source} lacks the header of a trajectory file, so it is taken for a table, which needs no "
            "converting. Give it as data.path, with [data.columns]."
        )

    def trajectories(
        self, path: Path, columns: TableColumns | None = None, spaces: Spaces | None = None
    ) -> Iterator[Trajectory]:
        files = _files(path)
        if columns is None:
            if not files[0].stat().st_size:
                raise InputError(f"{path} is empty. Give a table with a row for each step.")
            raise InputError(
                f"{path} is a table with the columns {quoted(read_table(files[0]).names)}. "
                f"Say which holds what, by adding:\n{_EXAMPLE}"
            )
        return read_episodes(files, columns, spaces)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # This `glob` leaves out hidden files, and follows links. A file that two paths reach counts once.
    found = {(path / name).resolve() for name in glob.glob("**", root_dir=path, recursive=True)}  # noqa: PTH207
    if not (tables := sorted(file for file in found if file.suffix.lower() in READERS and file.is_file())):
        raise InputError(
            f"{path} holds no table ({', '.join(READERS)}). Check the path, or remove [data.columns]."
        )
    return tables
