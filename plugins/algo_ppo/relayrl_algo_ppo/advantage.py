"""Advantages of trajectories that lie end to end."""

import numpy as np
from numpy.typing import NDArray

from relayrl_nets import discounted_sums

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]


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
