"""Finds the plugin that can read a path."""

import os
from collections.abc import Iterator
from pathlib import Path

from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import InputError
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.registry import registry
from relayrl_core.plugins.sink import Format


def find_format(path: Path, by_suffix: bool = False) -> Format | None:
    """With `by_suffix`, a file that none recognises goes to one that has its suffix, to say what is wrong."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    formats = [offer.build(offer.config(), Context()) for offer in registry().offers("format")]
    named = [
        f
        for f in formats
        if by_suffix and path.is_file() and path.suffix.lower() in getattr(f, "suffixes", ())
    ]
    return next((each for each in formats if each.recognises(path)), next(iter(named), None))


def missing_file_sinks() -> str:
    installed = any(offer.name == "trajectories" for offer in registry().offers("format"))
    return "" if installed else " CSV and Arrow trajectories need: pip install relayrl-sink-files"


def read_trajectories(path: str | os.PathLike[str]) -> Iterator[Trajectory]:
    """The trajectories in a file, or in a folder of files, that a sink or the Rust crates wrote."""
    if (found := find_format(Path(path), by_suffix=True)) is None:
        raise InputError(
            f"{path}: no installed plugin finds trajectories here. Check the path.{missing_file_sinks()}"
        )
    return found.trajectories(Path(path))
