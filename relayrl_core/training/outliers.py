"""Keeps absurd readings from the learner."""

from collections.abc import Callable

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Flags
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.training.screening import keep_only
from relayrl_core.training.trainer import Trainer


def _large(values: Array, limit: float) -> Flags:
    return np.asarray((np.abs(values.reshape(len(values), -1), dtype=np.float64) > limit).any(axis=1))


def beyond_limit(batch: Batch, limit: float) -> Flags:
    """The trajectories that hold a value beyond it."""
    steps, ends = _large(batch.rewards, limit), np.zeros(len(batch.lengths), bool)
    for path, leaf in batch.spaces.observations.leaves.items():
        steps |= leaf.beyond(batch.observations[path], limit)
        ends |= leaf.beyond(batch.final_observations[path], limit)
    for path, leaf in batch.spaces.actions.leaves.items():
        steps |= leaf.beyond(batch.actions[path], limit)
    for flags, values in (
        (steps, batch.samples),
        (steps, batch.states),
        (ends, batch.final_states),
        (steps, batch.carries),
        (ends, batch.final_carries),
    ):
        if values is not None:
            flags |= _large(values, limit)
    return ends | np.logical_or.reduceat(steps, batch.last_rows + 1 - batch.lengths) if steps.any() else ends


class ValueScreen:
    def __init__(self, trainer: Trainer, limit: float, warn: Callable[[str], None]) -> None:
        self._trainer, self._limit, self._warn = trainer, limit, warn

    def screen(self, experience: Experience, source: str) -> Experience:
        """What the learner is to see of it. The rest still counts as steps."""
        trainer, limit = self._trainer, self._limit
        sound = {name: ~beyond_limit(batch, limit) for name, batch in experience.batches.items()}
        if not all(flags.all() for flags in sound.values()):
            kept = keep_only(experience, sound)
            trainer.steps += (rejected := experience.steps - kept.steps)
            trainer.faults["rejected_steps"] += rejected
            self._warn(
                f"{rejected} steps from {source} are in trajectories with a value beyond "
                f"run.value_limit, {limit:g}. They are stored, but not learned from."
            )
            experience = kept
        # An episode's earlier piece may have held such a value, and then its return does too.
        return attrs.evolve(
            experience, returns=[earned for earned in experience.returns if abs(earned) <= limit]
        )
