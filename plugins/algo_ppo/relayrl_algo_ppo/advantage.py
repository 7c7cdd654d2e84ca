"""Discounted sums over trajectories that lie end to end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]


def discounted_sums(terms: NDArray[Any], last: Flags, discount: float) -> NDArray[Any]:
    """`result[s] = terms[s] + discount * result[s + 1]`, except where `last`. All are [S]."""
    sums = terms.copy()
    carry = np.where(last, 0, sums.dtype.type(discount))
    # Each pass doubles how far a step looks ahead, so the loop runs log2(longest) times.
    span = 1
    while span < len(carry) and carry.any():
        sums[:-span] += carry[:-span] * sums[span:]
        carry[:-span] *= carry[span:]
        span *= 2
    return sums


def gae(
    *,
    reward: Floats,
    value: Floats,
    next_value: Floats,
    terminated: Flags,
    last: Flags,
    gamma: float,
    lam: float,
) -> Floats:
    """Generalised advantage estimation (Schulman et al. 2016, arXiv:1506.02438).

    Every array, and the result, is [S], with `last` marking each trajectory's last step.
    `value[s]` values the observation that step s acted on. `next_value[s]` values the one it
    reached: at an episode's end, the final observation, not the reset one.
    """
    # A truncated episode still had a future, so only termination drops the bootstrap.
    errors = reward + gamma * np.where(terminated, 0, next_value) - value
    return discounted_sums(errors, last, gamma * lam)
