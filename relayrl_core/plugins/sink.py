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
        """Once this returns, what was written survives a kill. If it raises, nothing is let go of."""

    def close(self) -> None:
        """Flushes, and lets go of its resources."""


class Format(Protocol):
    """A kind of file or folder, for `inspect`, `convert` and `read_trajectories`."""

    def recognises(self, path: Path) -> bool:
        """Answers quickly, and raises nothing."""

    def describe(self, path: Path) -> Mapping[str, Any]:
        """Facts that JSON can hold."""

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        """Writes `target`, and returns a line for each thing that was left behind. It overwrites nothing."""

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        """Raises `InputError` if this kind of file holds none."""
