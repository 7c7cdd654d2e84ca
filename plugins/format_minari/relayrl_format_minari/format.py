"""Finds, describes and opens a data set."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relayrl_core import ConfigError, InputError, Trajectory


def _find(path: Path) -> tuple[Path, dict[str, Any]] | None:
    """The folder `data` and its metadata, given that folder or the one above it."""
    for folder in (path / "data", path):
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
            if "total_episodes" in (metadata := json.loads((folder / "metadata.json").read_bytes())):
                return folder, metadata
    return None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    folder, metadata = _find(path) or (path, {})
    if not metadata.keys() >= {"observation_space", "action_space"}:
        # Minari would then make the environment that the file names, which runs its code.
        raise InputError(f"{path} does not give its spaces. Save it again with a present version of Minari.")
    import minari

    try:
        yield minari.MinariDataset(folder)
    except (InputError, ConfigError) as cause:
        raise InputError(f"{path}: {cause}") from cause
    except Exception as cause:  # Minari, h5py and Arrow each have their own.
        raise InputError(
            f"{path}: Minari cannot read it ({cause!r:.300}). Copy or download it again."
        ) from cause


class MinariDatasets:
    def recognises(self, path: Path) -> bool:
        return _find(path) is not None

    def describe(self, path: Path) -> Mapping[str, Any]:
        with _opened(path) as dataset:
            return {
                "kind": "Minari data set",
                "episodes": int(dataset.total_episodes),
                "steps": int(dataset.total_steps),
                "observation_space": " ".join(str(dataset.observation_space).split()),
                "action_space": " ".join(str(dataset.action_space).split()),
            }

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        raise InputError(f"{source} needs no converting. Give it as data.path or algorithm.replay_from.")

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        from relayrl_format_minari.episodes import read_episodes

        with _opened(path) as dataset:
            yield from read_episodes(dataset, path)
