"""Finds the plugin that can read a path."""

import os
from collections.abc import Iterator
from pathlib import Path

from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import InputError
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.registry import registry
from relayrl_core.plugins.sink import Format


def find_format(path: Path) -> Format | None:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    formats = (offer.build(offer.config(), Context()) for offer in registry().offers("format"))
    return next((each for each in formats if each.recognises(path)), None)


def read_trajectories(path: str | os.PathLike[str]) -> Iterator[Trajectory]:
    """The trajectories in a file, or in a folder of files, that a sink or the Rust crates wrote."""
    if (found := find_format(Path(path))) is None:
        raise InputError(
            f"{path}: no installed plugin finds trajectories here. Check the path; "
            "CSV and Arrow files need: pip install relayrl-sink-files"
        )
    return found.trajectories(Path(path))
