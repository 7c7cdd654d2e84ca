"""Trajectory files and folders, for `inspect`, `convert` and `read_trajectories`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relayrl_core import Trajectory
from relayrl_sink_files.conversion import convert
from relayrl_sink_files.decoding import decode
from relayrl_sink_files.ids import Digests
from relayrl_sink_files.names import JOURNAL, LOCK, number_in
from relayrl_sink_files.sources import Source, find_all_sources, folders, holds_trajectories, unseen, visible


class TrajectoryFiles:
    suffixes = (".csv", ".tsv", ".arrow")

    def recognises(self, path: Path) -> bool:
        try:
            if not path.is_dir():
                return holds_trajectories(path)
            return not _is_run_or_data_set(path) and any(
                any((folder / name).exists() for name in (LOCK, JOURNAL))
                or any(map(holds_trajectories, visible(folder)))
                for folder in folders(path, _is_run_or_data_set)
            )
        except (OSError, ValueError):
            return False

    def describe(self, path: Path) -> Mapping[str, Any]:
        sources, others = find_all_sources(path)
        count = steps = terminated = truncated = 0
        reward, actors = 0.0, set()
        for trajectory in _read(sources):
            count += 1
            steps += len(trajectory)
            reward += float(trajectory.rewards.sum(dtype=np.float64))
            terminated += trajectory.terminated
            truncated += trajectory.truncated
            actors.add(trajectory.actor_id)
        facts: dict[str, Any] = {
            "kind": "trajectories",
            "files": len(sources),
            "actors": len(actors),
            "trajectories": count,
            "terminated": terminated,
            "truncated": truncated,
            "steps": steps,
            "total_reward": reward if math.isfinite(reward) else str(reward),
        }
        if others:
            facts["ignored"] = [other.relative_to(path).as_posix() for other in others]
        return facts

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        return convert(source, target)

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        return _read(find_all_sources(path)[0])


def _is_run_or_data_set(folder: Path) -> bool:
    is_run = (folder / "config.toml").exists() and (folder / "progress.csv").exists()
    return is_run or (folder / "metadata.json").exists()


def _read(sources: Sequence[Source]) -> Iterator[Trajectory]:
    seen = Digests()
    for source in sources:
        number = number_in(source.path.name)
        for index, rows in enumerate(unseen(source, seen, [])):
            if (trajectory := decode(rows, f"{number}-{index}")) is not None:
                yield trajectory
