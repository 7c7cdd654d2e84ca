"""Joins the pieces of an episode, and cuts long ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_core.data.arrays import join_masks
from relayrl_core.data.trajectory import Trajectory


def _map(function: Callable[[Sequence[Any]], Any], values: Sequence[Any]) -> Any:
    """Applies `function` to the matching leaves of values that are nested alike."""
    if isinstance(values[0], dict):
        return {key: _map(function, [value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(_map(function, leaves) for leaves in zip(*values, strict=True))
    return function(values)


def _episode_id(piece: Trajectory) -> str:
    """A piece's id is its episode's, a dash, and its first step."""
    return piece.id.rpartition("-")[0]


def _join(pieces: Sequence[Trajectory]) -> Trajectory:
    """A copy, so that an episode that is kept does not keep whole batches alive."""
    return attrs.evolve(
        pieces[-1],
        id=pieces[0].id,
        first_step=pieces[0].first_step,
        masks=join_masks([piece.masks for piece in pieces], [len(piece) for piece in pieces]),
        **{
            name: _map(np.concatenate, [getattr(piece, name) for piece in pieces])
            for name in ("observations", "actions", "rewards", "versions")
        },
    )


def _split(whole: Trajectory, at: int) -> tuple[Trajectory, Trajectory]:
    def part(rows: slice) -> dict[str, Any]:
        names = ("observations", "actions", "rewards", "versions", "masks")
        return {
            n: _map(lambda leaves: leaves[0][rows], [v])
            for n in names
            if (v := getattr(whole, n)) is not None
        }

    head = attrs.evolve(
        whole,
        **part(slice(at)),
        terminated=False,
        truncated=False,
        final_observation=_map(lambda leaves: leaves[0][at], [whole.observations]),
        final_mask=None if whole.masks is None else whole.masks[at],
    )
    start = whole.first_step + at
    return head, attrs.evolve(
        whole, **part(slice(at, None)), id=f"{_episode_id(whole)}-{start}", first_step=start
    )


class Joiner:
    """Holds pieces until their episode ends, or is longer than `limit`."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._open: dict[str, list[Trajectory]] = {}

    def add(self, pieces: Iterable[Trajectory]) -> Iterator[Trajectory]:
        for piece in pieces:
            held = self._open.setdefault(key := _episode_id(piece), [])
            if held and held[-1].first_step + len(held[-1]) != piece.first_step:
                yield _join(held)  # The piece between was dropped.
                held.clear()
            held.append(piece)
            while self._limit and piece.first_step + len(piece) - held[0].first_step > self._limit:
                head, rest = _split(_join(held), self._limit)
                held[:] = [rest]
                yield head
            if piece.terminated or piece.truncated or not piece.complete:
                yield _join(self._open.pop(key))

    def rest(self) -> Iterator[Trajectory]:
        """The unfinished episodes, cut."""
        while self._open:
            yield _join(self._open.pop(next(iter(self._open))))
