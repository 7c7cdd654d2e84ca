"""What an update learns from, and what a loss must do with it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from relayrl_algo_ppo.advantage import Flags, Floats
from relayrl_core import Columns

Inputs = Floats | Columns
"""A network's input: features, or what `Encoder.inputs` gives if it has a learned encoder."""


@attrs.frozen(kw_only=True, eq=False)
class Rollout:
    """Every array has a row per step."""

    inputs: Inputs
    critic_inputs: Inputs
    samples: Floats
    masks: Flags | None
    log_probs: Floats
    """As the actor recorded them."""
    advantages: Floats
    returns: Floats

    def shuffled(self, rng: np.random.Generator) -> "Rollout":
        order = rng.permutation(len(self.returns))
        arrays = attrs.asdict(self, recurse=False)
        return attrs.evolve(self, **map_arrays(lambda array: array.take(order, axis=0), arrays))

    def standardized(self, minibatches: Sequence[slice]) -> "Rollout":
        """With mean 0 and spread 1 in each minibatch's advantages, unless it has a single step."""
        starts = np.array([rows.start for rows in minibatches])
        sizes = np.array([rows.stop - rows.start for rows in minibatches])
        means = np.add.reduceat(self.advantages, starts) / sizes
        centred = self.advantages - np.repeat(np.where(sizes > 1, means, 0), sizes)
        spreads = np.sqrt(np.add.reduceat(centred**2, starts) / np.maximum(sizes - 1, 1)) + 1e-8
        advantages = centred / np.repeat(np.where(sizes > 1, spreads, 1), sizes)
        return attrs.evolve(self, advantages=advantages.astype(np.float32))


def map_arrays(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Applies `function` to an array, or to each in nested dicts. None stays, and what was shared stays so."""
    if not isinstance(arrays, dict):
        return None if arrays is None else function(arrays)
    distinct = {id(value): value for value in arrays.values()}
    results = {key: map_arrays(function, value) for key, value in distinct.items()}
    return {name: results[id(value)] for name, value in arrays.items()}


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

    def values(self, critic_inputs: Inputs) -> Floats:
        """The critic's estimates, [rows]."""

    def load(self, rollout: Rollout) -> None: ...

    def differentiate(self, rows: slice, clip_range: float, ent_coef: float, measure: bool) -> Floats | None:
        """Sets the parameters' gradients for these rows of the loaded rollout.

        With `measure`, returns [4, rows]: log ratio, surrogate, entropy and value error.
        """
