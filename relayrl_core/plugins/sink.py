"""What a sink plugin builds, and what a format plugin does to read such files back."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from relayrl_core.data.trajectory import Trajectory


class Sink(Protocol):
    """Stores trajectories. Its methods are never called at the same time."""

    def write(self, trajectory: Trajectory) -> None:
        """If this raises, the trajectory is offered again later. It may also come again after a restart."""

    def flush(self) -> None:
        """Once this returns, what was written survives a kill. If this raises, the sink keeps the unwritten data."""

    def close(self) -> None:
        """Flushes, and releases the sink's resources."""


class Format(Protocol):
    """A kind of file or folder, for `inspect`, `convert` and `read_trajectories`.

    One that writes a model as a file also has `model_suffixes`, and `write_model(model, target)`, which returns notes.
    """

    def recognises(self, path: Path) -> bool:
        """Whether `path` is of this format. It must answer quickly, and raise nothing."""

    def describe(self, path: Path) -> Mapping[str, Any]:
        """What `relayrl inspect` shows. The values must fit JSON."""

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        """Writes `target`, which must not exist. Returns a note for each thing that was not carried over."""

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        """Raises `InputError` if this kind of file holds none."""
