"""What an update learns from, and what a loss must do with it."""

import itertools
import math
from collections.abc import Sequence
from typing import Protocol

import attrs
import numpy as np

from relayrl_algo_ppo.advantage import Flags, Floats


@attrs.frozen(kw_only=True, eq=False)
class Rollout:
    """Every array has a row per step."""

    inputs: Floats
    critic_inputs: Floats
    samples: Floats
    masks: Flags | None
    log_probs: Floats
    """As the actor recorded them."""
    advantages: Floats
    returns: Floats

    def shuffled(self, rng: np.random.Generator) -> "Rollout":
        order = rng.permutation(len(self.returns))
        arrays = attrs.asdict(self, recurse=False)
        return attrs.evolve(
            self, **{name: a.take(order, axis=0) for name, a in arrays.items() if a is not None}
        )

    def standardized(self, minibatches: Sequence[slice]) -> "Rollout":
        """With mean 0 and spread 1 in each minibatch's advantages, unless it has a single step."""
        starts = np.array([rows.start for rows in minibatches])
        sizes = np.array([rows.stop - rows.start for rows in minibatches])
        means = np.add.reduceat(self.advantages, starts) / sizes
        centred = self.advantages - np.repeat(np.where(sizes > 1, means, 0), sizes)
        spreads = np.sqrt(np.add.reduceat(centred**2, starts) / np.maximum(sizes - 1, 1)) + 1e-8
        advantages = centred / np.repeat(np.where(sizes > 1, spreads, 1), sizes)
        return attrs.evolve(self, advantages=advantages.astype(np.float32))


def split(rows: int, nominal: int, batch_size: int) -> list[slice]:
    """Near-equal minibatches.

    A rollout is ragged: some steps more or fewer than `nominal`. That must not add a tiny
    minibatch, so their number changes only for a rollout of quite another size.
    """
    count = math.ceil((nominal if abs(rows - nominal) <= nominal / 4 else rows) / batch_size)
    count = min(count, rows)
    return [slice(*pair) for pair in itertools.pairwise(rows * i // count for i in range(count + 1))]


class Loss(Protocol):
    """The mean over a minibatch of `-surrogate + vf_coef * error^2 - ent_coef * entropy`."""

    def values(self, critic_inputs: Floats) -> Floats:
        """The critic's estimates, [rows]."""

    def load(self, rollout: Rollout) -> None: ...

    def differentiate(self, rows: slice, clip_range: float, ent_coef: float, measure: bool) -> Floats | None:
        """Sets the parameters' gradients for these rows of the loaded rollout.

        With `measure`, returns [4, rows]: log ratio, surrogate, value error and entropy.
        """
