"""Joins the pieces of an episode, and cuts long ones."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from relayrl_core.data.arrays import join_masks, join_rows, take_rows
from relayrl_core.data.trajectory import Trajectory

_PER_STEP = ("observations", "actions", "rewards", "versions", "log_probs", "model_ids")


def _episode_id(piece: Trajectory) -> str:
    """A piece's id is its episode's, a dash, and its first step."""
    return piece.id.rpartition("-")[0]


def _join(pieces: Sequence[Trajectory]) -> Trajectory:
    """The pieces as one trajectory. The arrays are copied, so that a stored episode keeps no batch in memory."""
    return attrs.evolve(
        pieces[-1],
        id=pieces[0].id,
        first_step=pieces[0].first_step,
        carry=pieces[0].carry,
        masks=join_masks([piece.masks for piece in pieces], [len(piece) for piece in pieces]),
        **{name: join_rows([getattr(piece, name) for piece in pieces]) for name in _PER_STEP},
    )


def _split(whole: Trajectory, at: int) -> tuple[Trajectory, Trajectory]:
    steps = {name: getattr(whole, name) for name in (*_PER_STEP, "masks")}
    head = attrs.evolve(
        whole,
        **take_rows(steps, slice(at)),
        terminated=False,
        truncated=False,
        final_observation=take_rows(whole.observations, at),
        final_mask=take_rows(whole.masks, at),
    )
    start = whole.first_step + at
    return head, attrs.evolve(
        whole,
        **take_rows(steps, slice(at, None)),
        id=f"{_episode_id(whole)}-{start}",
        first_step=start,
        carry=None,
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
                yield _join(held)  # A piece is missing before this one, so the two cannot be joined.
                held.clear()
            held.append(piece)
            while self._limit and piece.first_step + len(piece) - held[0].first_step > self._limit:
                head, rest = _split(_join(held), self._limit)
                held[:] = [rest]
                yield head
            if piece.terminated or piece.truncated or not piece.complete:
                yield _join(self._open.pop(key))

    def rest(self) -> Iterator[Trajectory]:
        """Gives up the unfinished episodes, each as far as it has come."""
        while self._open:
            yield _join(self._open.pop(next(iter(self._open))))
