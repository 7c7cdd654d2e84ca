"""Drafts: the steps so far of trajectories that are still being acted.

Each writer has a journal of its own for them, and holds its lock while it lives. A frame has the digests of the
trajectories that have been stored since, whose drafts no longer count, and a batch of new drafts.
"""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import filelock
import numpy as np
from numpy.typing import NDArray

from relayrl_core import Batch, Spaces, Trajectory
from relayrl_sink_files import journal
from relayrl_sink_files.ids import digest_of, split_digests
from relayrl_sink_files.structure import map_leaves

_PER_STEP = ("observations", "actions", "rewards", "versions", "log_probs", "model_ids", "masks")
_SECONDS_TO_PROBE = 0.1
"""How long to wait for a journal's lock. Another reader holds it only briefly; a live writer never lets go."""


class _Label(NamedTuple):
    agent: str | None
    tags: Sequence[tuple[str, str]]


class Drafts(NamedTuple):
    batch: Batch
    spans: NDArray[np.int64]
    """For each draft, the start and stop of the episode's steps that the finished trajectory will hold."""

    def digests(self) -> list[bytes]:
        """The digests of the ids that the finished trajectories will have."""
        places = zip(
            self.batch.stream_ids, self.batch.episodes.tolist(), self.spans[:, 0].tolist(), strict=True
        )
        return [digest_of(f"{stream.tobytes().hex()}-{episode}-{start}") for stream, episode, start in places]

    def select(self, kept: Sequence[bool]) -> "Drafts":
        flags = np.array(kept, bool)
        return self if flags.all() else Drafts(self.batch.select(flags), self.spans[flags])

    def encode(self) -> bytes:
        fields: dict[str, Any] = attrs.asdict(self.batch, recurse=False) | {"spans": self.spans}
        spaces, labels = fields.pop("spaces"), fields.pop("labels")
        arrays = {
            (name, path): array
            for name, value in fields.items()
            for path, array in (value.items() if isinstance(value, dict) else [(None, value)])
            if array is not None
        }
        outline = {
            "spaces": spaces.to_json(),
            "labels": None if labels is None else [(label.agent, label.tags) for label in labels],
            "arrays": list(arrays),
        }
        file = io.BytesIO()
        np.savez(file, *arrays.values(), outline=np.frombuffer(json.dumps(outline).encode(), np.uint8))
        return file.getvalue()

    @classmethod
    def decode(cls, data: bytes) -> "Drafts":
        fields: dict[str, Any] = {}
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            outline = json.loads(file["outline"].tobytes())
            for index, (name, path) in enumerate(outline["arrays"]):
                array = file[f"arr_{index}"]
                fields[name] = array if path is None else fields.get(name, {}) | {path: array}
        if outline["labels"] is not None:
            fields["labels"] = np.fromiter((_Label(*label) for label in outline["labels"]), object)
        spans = fields.pop("spans")
        return cls(Batch(spaces=Spaces.from_json(outline["spaces"]), **fields), spans)


def lock_of(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path.with_name(f".{path.stem}.lock"), thread_local=False)


def is_abandoned(path: Path) -> bool:
    """Whether the journal's writer is gone. While it lives, it may still finish the drafted trajectories."""
    lock = lock_of(path)
    try:
        if Path(lock.lock_file).exists():
            lock.acquire(timeout=_SECONDS_TO_PROBE, poll_interval=0.005)
            lock.release()
    except filelock.Timeout:
        return False
    except OSError:  # A folder that cannot be written is still read.
        pass
    return True


def read_open(path: Path) -> list[Drafts]:
    """The journal's drafts, except those whose finished trajectory it records as stored."""
    try:
        frames = journal.read(path).frames
    except FileNotFoundError:
        return []
    stored = {digest for frame in frames for digest in split_digests(frame.digests)}
    every = (Drafts.decode(frame.stream) for frame in frames if frame.stream)
    left = (drafts.select([digest not in stored for digest in drafts.digests()]) for drafts in every)
    return [drafts for drafts in left if len(drafts.batch)]


def recover(path: Path) -> Iterator[Trajectory]:
    """The journal's open drafts, joined into trajectories that were cut."""
    unfinished: dict[bytes, tuple[range, list[Trajectory]]] = {}
    for drafts in read_open(path):
        each = zip(drafts.digests(), drafts.spans.tolist(), drafts.batch.trajectories(), strict=True)
        for digest, span, part in each:
            unfinished.setdefault(digest, (range(*span), []))[1].append(part)
    for span, parts in unfinished.values():
        # A later draft replaces the steps that it repeats: the newest step is drafted before its reward comes.
        joined: list[Trajectory] = []
        clipped = (_clip(part, span.start, span.stop) for part in parts)
        for part in sorted(clipped, key=lambda part: (part.first_step, len(part))):
            if joined and joined[-1].first_step == part.first_step:
                joined.pop()
            if joined and joined[-1].first_step + len(joined[-1]) < part.first_step:
                yield _join(joined)  # The frame between is damaged.
                joined = []
            joined[-1:] = [*(_clip(last, 0, part.first_step) for last in joined[-1:]), part]
        yield _join(joined)


def _clip(part: Trajectory, start: int, stop: int) -> Trajectory:
    """The part without its steps before `start` or from `stop` on, which count from the episode's start."""

    def rows(name: str, chosen: slice | int) -> Any:
        return map_leaves(lambda array: array[chosen], getattr(part, name))

    begin, end = max(start - part.first_step, 0), stop - part.first_step
    changes = {name: rows(name, slice(begin, end)) for name in _PER_STEP}
    if begin:
        changes |= {"id": f"{part.id.rpartition('-')[0]}-{start}", "first_step": start, "carry": None}
    if end < len(part):
        changes |= {"final_observation": rows("observations", end), "final_mask": rows("masks", end)}
        changes |= {"terminated": False, "truncated": False}
    return attrs.evolve(part, **changes)


def _join(parts: Sequence[Trajectory]) -> Trajectory:
    first = parts[0]
    steps = {
        name: map_leaves(lambda *arrays: np.concatenate(arrays), *(getattr(part, name) for part in parts))
        for name in _PER_STEP
    }
    if (mask := next((part.masks for part in parts if part.masks is not None), None)) is not None:
        allowed = [np.ones((len(p), *mask.shape[1:]), bool) if p.masks is None else p.masks for p in parts]
        steps["masks"] = np.concatenate(allowed)
    return attrs.evolve(parts[-1], id=first.id, first_step=first.first_step, carry=first.carry, **steps)
