"""The record of one actor's present episode."""

import os
import uuid

import attrs
import numpy as np

from relayrl_core.data.batch import Batch
from relayrl_core.data.labels import Label, label_column
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import Step, View, make_batch

_MANY_STEPS, _SMALL_BYTES = 16, 1024


@attrs.define(eq=False)
class Piece:
    """Steps taken out of an `EpisodeBuffer`. Whoever carries them turns them into arrays, unless `compact` has.

    After an interruption a piece may be put twice, so its carriers mark it.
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
    routed: bool = False
    packed: bool = False
    _batch: Batch | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def compact(self) -> None:
        """Joins many small steps on the thread that made them, and leaves only `batch` to be used.

        Another core would take several times as long to fetch them, and hold the interpreter lock meanwhile.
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
        if self._batch is not None:
            return self._batch
        final = self.final or View(self.spaces.observations.zeros(1))
        if final.states is None:  # Nothing is learned from this one.
            final.states = self.steps[-1].states
        return make_batch(
            self.spaces,
            self.steps,
            [final],
            rewards=np.array(self.rewards, np.float32),
            lengths=np.array([len(self.steps)], np.int64),
            terminated=np.array([self.terminated]),
            truncated=np.array([self.truncated]),
            observed=np.array([self.final is not None]),
            actor_ids=np.frombuffer(uuid.UUID(self.actor_id).bytes, np.uint8)[None],
            stream_ids=np.frombuffer(self.stream_id, np.uint8)[None],
            episodes=np.array([self.episode], np.int64),
            first_steps=np.array([self.first_step], np.int64),
            labels=label_column(self.label, 1),
        )


class EpisodeBuffer:
    """`rewards` is one shorter than `steps`: the newest action's reward comes with the next call.

    A signal's handler may raise after any call. So steps move to `unsent` by one assignment, and stay there
    until whoever took them has passed them on.
    """

    def __init__(self, label: Label) -> None:
        self._label = label
        self.steps: list[Step] = []
        self.rewards: list[float] = []
        self.unsent: list[Piece] = []
        self._stream_id = os.urandom(16)
        self._place = (0, 0, 0.0)
        """The episode, the step within it at which `steps` begins, and the reward before that."""

    def cut(self, spaces: Spaces, actor_id: str) -> None:
        """Takes off all steps but the newest, whose observation is what they led to."""
        self._take(spaces, actor_id, len(self.steps) - 1, self.steps[-1], False, False)

    def end(self, spaces: Spaces, actor_id: str, reward: float, final: View | None, *flags: bool) -> None:
        """Takes off everything. `flags` are terminated and truncated; with neither, the episode is abandoned."""
        if len(self.rewards) < len(self.steps):  # An interrupted request may have brought it already.
            self.rewards.append(reward)
        self._take(spaces, actor_id, len(self.steps), final, *flags)

    def _take(
        self, spaces: Spaces, actor_id: str, count: int, final: View | Step | None, *flags: bool
    ) -> None:
        terminated, truncated = flags
        (episode, first_step, earned), steps, rewards = self._place, self.steps, self.rewards
        earned += sum(rewards[:count])
        origin = (actor_id, self._stream_id, episode, first_step, earned if terminated or truncated else None)
        piece = Piece(
            spaces, steps[:count], rewards[:count], final, terminated, truncated, *origin, self._label
        )
        place = (episode, first_step + count, earned) if count < len(steps) else (episode + 1, 0, 0.0)
        after = steps[count:], rewards[count:], place, [*self.unsent, piece]
        self.steps, self.rewards, self._place, self.unsent = after
