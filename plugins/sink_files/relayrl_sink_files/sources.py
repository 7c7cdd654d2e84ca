"""Finds the trajectory files at a path, and reads them in the order in which they were written."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from relayrl_core import Trajectory
from relayrl_sink_files import csv_file, drafts, journal
from relayrl_sink_files.decoding import split, stored_id
from relayrl_sink_files.disk import read_rows, reading
from relayrl_sink_files.encoding import encode
from relayrl_sink_files.ids import Digests, digest_of
from relayrl_sink_files.names import DRAFTS, JOURNAL, PACKED, SINGLE, number_in, packed_name
from relayrl_sink_files.rows import Row, read_aux


@attrs.frozen
class Source:
    path: Path
    pending: tuple[int, list[journal.Frame]] | None = None
    """A journal's stamp and frames. They are read at once, since a sink may pack it at any time."""
    recovered: list[Trajectory] | None = None
    """What a dead writer left as drafts."""

    @property
    def suffix(self) -> str:
        if match := DRAFTS.fullmatch(self.path.name):
            return match[1]
        return ".arrow" if self.pending or self.path.suffix.lower() == ".arrow" else ".csv"

    def rows(self, notes: list[str]) -> Iterator[Row]:
        if self.recovered is not None:
            written = int(self.path.name.split("_")[1])
            return (row for trajectory in self.recovered for row in encode(trajectory, written).rows())
        if self.pending is None:
            return read_rows(self.path, notes)
        from relayrl_sink_files import arrow_file

        return arrow_file.stream_rows(self.path, (frame.stream for frame in self.pending[1]))

    def order(self) -> tuple[int, int, str]:
        name = self.path.name
        if (
            self.recovered is not None
        ):  # Last, so that a trajectory that was stored whole is read in its place.
            return sys.maxsize, 0, name
        if self.pending:
            return self.pending[0], 0, name
        if match := PACKED.fullmatch(name):
            return int(match[1]), 0, name
        if (first := next(self.rows([]), None)) is None:
            return 0, 0, name
        written = read_aux(first).get("relayrl.written")
        return written if isinstance(written, int) else first.timestamp * 10**9, number_in(name), name


def holds_trajectories(file: Path) -> bool:
    """A file that is named as one counts whatever is in it, so that damage is reported."""
    if (
        file.name == JOURNAL
        or DRAFTS.fullmatch(file.name)
        or SINGLE.fullmatch(file.name)
        or file.suffix.lower() == ".arrow"
    ):
        return file.is_file()
    return file.suffix.lower() in (".csv", ".tsv") and file.is_file() and csv_file.has_header(file)


def visible(folder: Path) -> Iterator[Path]:
    """A file that is still being written is hidden."""
    return (path for path in folder.iterdir() if not path.name.startswith("."))


def _journal(path: Path) -> Source:
    with path.open("rb") as file:
        return Source(
            path, (journal.read_stamp(file, path), journal.read_frames(file, path, journal.START)[0])
        )


def _drafts(path: Path) -> list[Source]:
    recovered = list(drafts.recover(path)) if drafts.is_abandoned(path) else []
    return [Source(path, recovered=recovered)] if recovered else []


def find_sources(path: Path) -> tuple[list[Source], list[Path]]:
    """The trajectory files in order, and whatever else a folder holds."""
    with reading(path):
        if not path.is_dir():
            if DRAFTS.fullmatch(path.name):
                return [Source(path, recovered=list(drafts.recover(path)))], []
            return [_journal(path) if path.name == JOURNAL else Source(path)], []
        # Drafts come first, and then the journal: if either is stored meanwhile, what follows has it.
        left = (file for file in path.glob("unfinished_*") if DRAFTS.fullmatch(file.name))
        sources = [source for file in left for source in _drafts(file)]
        pending = None
        with contextlib.suppress(FileNotFoundError):
            pending = _journal(path / JOURNAL)
        others = []
        for file in visible(path):
            if file.name == JOURNAL or DRAFTS.fullmatch(file.name):
                continue
            if holds_trajectories(file):
                sources.append(Source(file))
            else:
                others.append(file)
    if pending and pending.pending and pending.pending[1]:
        packed = packed_name(pending.pending[0])
        if all(source.path.name != packed for source in sources):
            sources.append(pending)
    return sorted(sources, key=Source.order), sorted(others)


def folders(top: Path, skip: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """`top` and the folders below it, each once however links lead to it, but for those under one to `skip`."""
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
