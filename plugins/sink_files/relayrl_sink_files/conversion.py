"""Converts between CSV and Arrow, row for row."""

import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from relayrl_core import InputError, atomic_path
from relayrl_sink_files.decoding import decode, stored_id
from relayrl_sink_files.disk import write_rows, writing
from relayrl_sink_files.ids import Digests, digest_of
from relayrl_sink_files.names import PACKED, single_name
from relayrl_sink_files.rows import Row
from relayrl_sink_files.sources import Source, find_sources, unseen

_OTHER = {".csv": ".arrow", ".arrow": ".csv"}


def convert(source: Path, target: Path) -> list[str]:
    """The target appears whole or not at all. Returns a line for each thing that was not converted."""
    sources, others = find_sources(source)
    notes = [
        f"{other}: {'a subfolder, to convert by itself' if other.is_dir() else 'not a trajectory file'}"
        for other in others
    ]
    with writing(target):
        if source.is_dir():
            _convert_folder(source, sources, target, notes)
        else:
            _convert_file(sources[0], target, notes)
    return notes


def _checked(source: Source, seen: Digests, notes: list[str]) -> Iterator[list[Row]]:
    for rows in unseen(source, seen, notes):
        # Decoding only checks the rows. A Rust episode with no action has nothing to check, but is copied.
        if len(rows) > 1 or not rows[0].done or stored_id(rows[0]) is not None:
            decode(rows, "")
        yield rows


def _refuse_existing(target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"{target} already exists, and is not overwritten. Remove it or choose a new name.")


def _convert_file(source: Source, target: Path, notes: list[str]) -> None:
    suffix = _OTHER[source.suffix]
    if target.suffix.lower() != suffix:
        raise InputError(
            f"{target}: {source.path.name} converts to a {suffix} file. End the name in {suffix}."
        )
    _refuse_existing(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(target) as partial:
        write_rows(partial, suffix, itertools.chain.from_iterable(_checked(source, Digests(), notes)))
        _refuse_existing(target)


def _convert_folder(folder: Path, sources: list[Source], target: Path, notes: list[str]) -> None:
    if target.suffix.lower() in _OTHER:
        raise InputError(f"{target}: {folder} is a folder, and converts to a folder. Leave off the suffix.")
    if len({source.suffix for source in sources}) > 1:
        raise InputError(f"{folder} holds both CSV and Arrow files. Move one kind to a folder of its own.")
    if not target.is_dir() or any(target.iterdir()):
        _refuse_existing(target)
    target = target.resolve()
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    partial.mkdir(parents=True)
    try:
        seen = Digests()
        for source in sources:
            _convert_into(partial, source, _checked(source, seen, notes))
        if target.is_dir():
            target.rmdir()
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _convert_into(folder: Path, source: Source, trajectories: Iterator[list[Row]]) -> None:
    suffix = _OTHER[source.suffix]
    if source.journal or source.recovered or PACKED.fullmatch(source.path.name):
        # Rust reads a CSV file as one trajectory, so a packed file becomes many.
        for rows in trajectories:
            digest = digest_of(stored_id(rows[0]) or rows[0].place)
            write_rows(folder / single_name(rows[0].actor_id, len(rows), digest, suffix), suffix, rows)
        return
    file = folder / source.path.with_suffix(suffix).name
    if file.exists():
        raise InputError(f"{source.path}: another file here also converts to {file.name}. Rename one.")
    write_rows(file, suffix, itertools.chain.from_iterable(trajectories))
