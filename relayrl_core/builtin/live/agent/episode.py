"""The record of one actor's present episode."""

import functools
import os
from collections.abc import Sequence

import attrs
import numpy as np

from relayrl_core import Array, Batch, Columns, Label, Spaces, Step, View, make_batch

_MANY_STEPS, _SMALL_BYTES = 16, 1024


@attrs.define(eq=False)
class Piece:
    """Steps taken out of an `EpisodeBuffer`. A router or the link makes the batch, unless `compact` has.

    After an interruption a piece may be queued twice, so `routed` and `packed` mark a piece that was handled.
    """

    spaces: Spaces
    steps: list[Step]
    rewards: list[float]
    final: View | Step | None
    terminated: bool
    truncated: bool
    actor_id: str
    stream_id: bytes
    episode: int
    first_step: int
    episode_return: float | None
    """Set if the episode ended with this piece."""
    label: Label
    to_sinks: bool = True
    to_learner: bool = True
    routed: bool = False
    packed: bool = False
    _batch: Batch | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def compact(self) -> None:
        """Joins many small steps on the thread that made them, and leaves only `batch` to be used.

        A thread on another core would read the steps several times as slowly, while holding the interpreter lock.
        """
        if (
            len(self.steps) >= _MANY_STEPS
            and sum(c.nbytes for c in self.steps[0].observations.values()) <= _SMALL_BYTES
        ):
            self._batch, self.steps = self.batch(), []

    @property
    def form(self) -> object:
        """Pieces of one form can be joined without the loss of log-probabilities or carries."""
        carries = self.steps[-1].carries
        return all(step.distribution is not None for step in self.steps), carries is None or carries.shape

    def batch(self) -> Batch:
        return join_pieces([self]) if self._batch is None else self._batch

    def final_view(self) -> View | Step:
        final = self.final or View(_filler(self.spaces))
        if final.states is None:  # A placeholder, from which nothing is learned.
            final.states = self.steps[-1].states
        return final


@functools.lru_cache(16)
def _filler(spaces: Spaces) -> Columns:
    return spaces.observations.zeros(1)


def join_pieces(pieces: Sequence[Piece]) -> Batch:
    """One batch of pieces of one form. This costs far less than a batch for each piece."""

    def ids(parts: list[bytes]) -> Array:
        return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, 16)

    return make_batch(
        pieces[0].spaces,
        [step for piece in pieces for step in piece.steps],
        [piece.final_view() for piece in pieces],
        rewards=np.array([reward for piece in pieces for reward in piece.rewards], np.float32),
        lengths=np.array([len(piece.steps) for piece in pieces], np.int64),
        terminated=np.array([piece.terminated for piece in pieces]),
        truncated=np.array([piece.truncated for piece in pieces]),
        observed=np.array([piece.final is not None for piece in pieces]),
        actor_ids=ids([bytes.fromhex(piece.actor_id.replace("-", "")) for piece in pieces]),
        stream_ids=ids([piece.stream_id for piece in pieces]),
        episodes=np.array([piece.episode for piece in pieces], np.int64),
        first_steps=np.array([piece.first_step for piece in pieces], np.int64),
        labels=np.fromiter((piece.label for piece in pieces), object, len(pieces)),
    )


class EpisodeBuffer:
    """`rewards` is one shorter than `steps`: the newest action's reward comes with the next call.

    A signal's handler may raise after any call. So steps move to `unsent` by one assignment, and stay there
    until the actor has handed them to its outputs.
    """

    def __init__(self, label: Label) -> None:
        self._label = label
        self.steps: list[Step] = []
        self.rewards: list[float] = []
        self.unsent: list[Piece] = []
        self._stream_id = os.urandom(16)
        self._place = (0, 0, 0.0)
        """The episode, the step within it at which `steps` begins, and the reward before that."""
        self._held: tuple[list[Step], list[float]] = [], []
        """The steps before `steps`, and their rewards, which a learner has got and the sinks have not."""
        self._drafted = 0
        """How many steps, counted from the first held one, have been in a draft together with their rewards."""

    @property
    def held(self) -> int:
        return len(self._held[0])

    def cut(self, spaces: Spaces, actor_id: str, hold: bool = False) -> None:
        """Makes a piece of all steps but the newest, whose observation is the piece's final one.

        With `hold` the piece is only for the learner, and the sinks get its steps as part of a later piece.
        """
        self._take(spaces, actor_id, len(self.steps) - 1, self.steps[-1], (False, False), hold)

    def end(self, spaces: Spaces, actor_id: str, reward: float, final: View | None, *flags: bool) -> None:
        """Makes a piece of all steps. `flags` are terminated and truncated; with neither, the episode is abandoned."""
        if len(self.rewards) < len(self.steps):  # An interrupted request may have added this reward already.
            self.rewards.append(reward)
        self._take(spaces, actor_id, len(self.steps), final, flags, False)

    def draft(self, spaces: Spaces, actor_id: str) -> tuple[Piece, int]:
        """The steps since the last draft, and the step at which the sinks' next piece will begin."""
        (episode, first_step, _), (steps, rewards), known = self._place, self._held, self._drafted
        start, skipped = first_step - len(steps), max(known - len(steps), 0)
        steps, rewards = steps[known:] + self.steps[skipped:], rewards[known:] + self.rewards[skipped:]
        origin = (actor_id, self._stream_id, episode, start + known, None, self._label)
        self._drafted += len(steps) - 1
        return Piece(spaces, steps, [*rewards, 0.0][: len(steps)], None, False, False, *origin), start

    def _take(
        self,
        spaces: Spaces,
        actor_id: str,
        count: int,
        final: View | Step | None,
        flags: Sequence[bool],
        hold: bool,
    ) -> None:
        terminated, truncated = flags
        (episode, first_step, earned), steps, rewards = self._place, self.steps, self.rewards
        earned += sum(rewards[:count])
        origin = (actor_id, self._stream_id, episode, first_step, earned if terminated or truncated else None)
        piece = Piece(
            spaces, steps[:count], rewards[:count], final, terminated, truncated, *origin, self._label
        )
        pieces, held, drafted = [piece], self._held, self._drafted if hold else 0
        if hold or held[0]:
            piece.to_sinks, held = False, (held[0] + piece.steps, held[1] + piece.rewards)
            if not hold:
                whole = attrs.evolve(piece, steps=held[0], rewards=held[1], first_step=first_step - self.held)
                whole.to_sinks, whole.to_learner = True, False
                pieces, held = [piece, whole], ([], [])
        place = (episode, first_step + count, earned) if count < len(steps) else (episode + 1, 0, 0.0)
        after = steps[count:], rewards[count:], place, held, drafted, [*self.unsent, *pieces]
        self.steps, self.rewards, self._place, self._held, self._drafted, self.unsent = after
