"""What the two paths compute, and what they compute it from."""

import math
from typing import Protocol

import attrs

from relayrl_algo_sac.arrays import Floats
from relayrl_algo_sac.replay import Minibatch

LOG_STD_RANGE = (-20.0, 2.0)
HALF_LOG_TAU = 0.5 * math.log(math.tau)


@attrs.frozen
class Pair:
    """A number for each part of an action."""

    choice: float
    parameters: float


class Loss(Protocol):
    """With `a` drawn from the actor and `p` its probabilities for the choice, a state's soft value is

        V(s) = sum_k p_k (min(Q1, Q2)(s, a)_k - T_choice log p_k) - T_parameters log density(a)

    `noise` is the standard normal draw behind `a`, [rows, parameters].
    """

    def load(self, steps: Minibatch) -> None: ...

    def differentiate_critics(self, noise: Floats, temperatures: Pair) -> Floats:
        """Sets the critics' gradients, and returns each one's errors, [2, rows].

        An error is Q - (reward + gamma V(next)), with the targets in V. The loss is half the
        weighted mean of their squares, summed over the critics.
        """

    def differentiate_actor(self, noise: Floats, temperatures: Pair) -> tuple[float, Pair]:
        """Sets the actor's gradients for the mean of -V, and returns that with the mean entropies."""
