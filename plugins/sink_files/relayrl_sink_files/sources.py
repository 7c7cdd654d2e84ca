"""Finds the trajectory files at a path, and reads them in the order in which they were written."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from relayrl_core import Trajectory
from relayrl_sink_files import csv_file, drafts
from relayrl_sink_files.decoding import split, stored_id
from relayrl_sink_files.disk import read_rows, reading
from relayrl_sink_files.encoding import encode
from relayrl_sink_files.ids import Digests, digest_of
from relayrl_sink_files.journal import Contents, read as read_journal
from relayrl_sink_files.names import DRAFTS, JOURNAL, PACKED, SINGLE, number_in, packed_name
from relayrl_sink_files.rows import Row, read_aux


@attrs.frozen
class Source:
    path: Path
    journal: Contents | None = None
    """If the file is a journal. It is read as it is found, since a sink may pack and remove it at any time."""
    recovered: list[Trajectory] | None = None
    """If the file has the drafts of a dead writer, the trajectories that they make."""

    @property
    def suffix(self) -> str:
        if match := DRAFTS.fullmatch(self.path.name):
            return match[1]
        return ".arrow" if self.journal or self.path.suffix.lower() == ".arrow" else ".csv"

    def rows(self, notes: list[str]) -> Iterator[Row]:
        if self.recovered is not None:
            written = int(self.path.name.split("_")[1])
            return (row for trajectory in self.recovered for row in encode(trajectory, written).rows())
        if self.journal is None:
            return read_rows(self.path, notes)
        from relayrl_sink_files import arrow_file

        return arrow_file.stream_rows(self.path, (frame.stream for frame in self.journal.frames))

    def order(self) -> tuple[int, int, str]:
        name = self.path.name
        # Drafts come last, so that a trajectory that was also stored whole is read from its own file.
        if self.recovered is not None:
            return sys.maxsize, 0, name
        if self.journal:
            return self.journal.stamp, 0, name
        if match := PACKED.fullmatch(name):
            return int(match[1]), 0, name
        if (first := next(self.rows([]), None)) is None:
            return 0, 0, name
        written = read_aux(first).get("relayrl.written")
        return written if isinstance(written, int) else first.timestamp * 10**9, number_in(name), name


def holds_trajectories(file: Path) -> bool:
    """A file with a trajectory file's name counts whatever it holds, so that its damage is reported."""
    named = file.name == JOURNAL or DRAFTS.fullmatch(file.name) or SINGLE.fullmatch(file.name)
    if named or file.suffix.lower() == ".arrow":
        return file.is_file()
    return file.suffix.lower() in (".csv", ".tsv") and file.is_file() and csv_file.has_header(file)


def visible(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, which include those that are still being written."""
    return (path for path in folder.iterdir() if not path.name.startswith("."))


def find_sources(path: Path) -> tuple[list[Source], list[Path]]:
    """The trajectory files in order, and whatever else a folder holds."""
    with reading(path):
        if not path.is_dir():
            if DRAFTS.fullmatch(path.name):
                return [Source(path, recovered=list(drafts.recover(path)))], []
            return [Source(path, read_journal(path) if path.name == JOURNAL else None)], []
        # A live sink moves steps from drafts to the journal to a file. Looking in that order misses none.
        sources, others, pending = [], [], Contents(0, [])
        for file in path.glob("unfinished_*"):
            if (
                DRAFTS.fullmatch(file.name)
                and drafts.is_abandoned(file)
                and (left := list(drafts.recover(file)))
            ):
                sources.append(Source(file, recovered=left))
        with contextlib.suppress(FileNotFoundError):
            pending = read_journal(path / JOURNAL)
        for file in visible(path):
            if file.name == JOURNAL or DRAFTS.fullmatch(file.name):
                continue
            if holds_trajectories(file):
                sources.append(Source(file))
            else:
                others.append(file)
    if pending.frames and all(source.path.name != packed_name(pending.stamp) for source in sources):
        sources.append(Source(path / JOURNAL, pending))
    return sorted(sources, key=Source.order), sorted(others)


def folders(top: Path, skip: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """`top` and the folders below it, except the trees to `skip`. One that links also reach comes once."""
    waiting, seen = [top], set()
    while waiting:
        if (real := (folder := waiting.pop()).resolve()) not in seen:
            seen.add(real)
            yield folder
            with reading(folder):
                waiting += sorted(path for path in visible(folder) if path.is_dir() and not skip(path))


def find_all_sources(path: Path) -> tuple[list[Source], list[Path]]:
    """As `find_sources`, with those of every subfolder."""
    if not path.is_dir():
        return find_sources(path)
    found = [find_sources(folder) for folder in folders(path)]
    sources = [source for each, _ in found for source in each]
    others = [other for _, each in found for other in each if not other.is_dir()]
    return sorted(sources, key=Source.order) if len(found) > 1 else sources, sorted(others)


def unseen(source: Source, seen: Digests, notes: list[str]) -> Iterator[list[Row]]:
    """Each trajectory's rows, unless its id came before, as when two sinks share a folder."""
    for rows in split(source.rows(notes)):
        if (identity := stored_id(rows[0])) is not None:
            if (digest := digest_of(identity)) in seen:
                if source.recovered is None:
                    notes.append(f"{rows[0].place}: a second copy of trajectory {identity}")
                continue
            seen.add(digest)
        yield rows
