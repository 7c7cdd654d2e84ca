"""Adam (Kingma and Ba 2015, arXiv:1412.6980) on one flat vector. The `compiled` engine's update is in `updates.py`."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_core import RelayError
from relayrl_nets.arrays import Array
from relayrl_nets.saved import check_shapes
from relayrl_nets.tensors.functions import Tensor
from relayrl_nets.weights.parameters import Parameters
from relayrl_nets.weights.running import running

BETA1, BETA2 = 0.9, 0.999
_LOG_BETA1, _LOG_BETA2 = math.log(BETA1), math.log(BETA2)
# Arithmetic on denormal numbers (below 1e-38) is slow. A moment above the floor cannot decay
# that far between two flushes.
SMALLEST_MOMENT, _FLUSH_STEPS = 1e-30, 128


@functools.lru_cache(4)  # A learner's optimisers are mostly at the same step.
def _corrections(step: int) -> tuple[float, float]:
    spread = math.sqrt((BETA2 - 1) / math.expm1(step * _LOG_BETA2))
    return (BETA1 - 1) / math.expm1(step * _LOG_BETA1) / spread, spread


def not_finite() -> RelayError:
    return RelayError(
        "The gradient of the loss is NaN or infinite, so the step was not taken. Check the scale "
        "of the rewards and observations, or lower algorithm.learning_rate."
    )


class Adam:
    """`name` prefixes its entries in a checkpoint, and `max_norm` limits the whole gradient's norm."""

    def __init__(
        self, parameters: Parameters, *, eps: float = 1e-8, max_norm: float | None = None, name: str = "adam"
    ) -> None:
        self.parameters, self._eps, self.max_norm, self.name = parameters, eps, max_norm, name
        size = len(parameters.values)
        # The moments leave out the paper's factors (1 - beta), which saves two passes a step.
        self._first, self._second, self._scratch = (parameters.compute.zeros(size) for _ in range(3))
        self._factors = parameters.compute.to_device(np.array([[BETA1, BETA2, 1], [1, 1, 0]], np.float32))
        """The moments' decays and a factor for the rate: for a step that moves, and for one that must not."""
        self.steps = 0

    def minimize(self, loss: Tensor, rate: Tensor, rates: Mapping[str, Tensor] | None = None) -> None:
        """Within a `GradientStep`, moves the weights against the gradient of `loss`.

        `rates` gives other rates by name prefix.
        """
        running().minimize(self, loss, rate, rates or {})

    @property
    def vectors(self) -> Sequence[Any]:
        """The weights and their two moments."""
        return self.parameters.values, self._first, self._second

    def corrections(self, step: int) -> tuple[float, float]:
        """The bias corrections of this step, counted from 1: a factor for the rate, and a term for the divisor."""
        factor, spread = _corrections(step)
        return factor, self._eps / spread

    def move_in_torch(
        self,
        gradients: Tensor,
        corrections: Sequence[Tensor],
        going: Tensor,
        rate: Tensor,
        rates: Mapping[str, Tensor],
    ) -> None:
        """The `torch` engine's update. It reads no tensor's value, since on a GPU that would be a wait.

        A gradient that is not finite clears the flag `going`, and without that flag nothing moves.
        """
        import torch

        norm = torch.linalg.vector_norm(gradients)
        going &= norm < math.inf
        if self.max_norm is not None:
            gradients = gradients * torch.where(norm > self.max_norm, self.max_norm / (norm + 1e-6), 1)
        gradients = torch.where(going, gradients, 0)
        first_decay, second_decay, moving = torch.where(going, *torch.as_tensor(self._factors))
        values, first, second, move = map(torch.as_tensor, (*self.vectors, self._scratch))
        factor, floor = moving * corrections[0], corrections[1]

        first.mul_(first_decay).add_(gradients)
        second.mul_(second_decay).add_(torch.square(gradients, out=move))
        torch.divide(first, torch.sqrt(second, out=move).add_(floor), out=move)
        if rates:
            for name, span in self.parameters.spans.items():
                move[span] *= factor * next((r for p, r in rates.items() if name.startswith(p)), rate)
        else:
            move *= factor * rate
        values -= move

    def flush(self, steps: int) -> None:
        """Every so many `steps`, keeps the moments from decaying into denormal numbers."""
        if steps % _FLUSH_STEPS == 0:
            self._first *= abs(self._first) > SMALLEST_MOMENT
            self._second += SMALLEST_MOMENT

    def _moments(self) -> dict[str, Any]:
        return {f"{self.name}.first": self._first, f"{self.name}.second": self._second}

    def state(self) -> dict[str, Array]:
        """The moments by weight name, so that they still fit when the weights' order changes."""
        arrays = {f"{self.name}.steps": np.array([self.steps], np.int64)}
        for moment, vector in self._moments().items():
            named = self.parameters.named(self.parameters.compute.to_numpy(vector))
            arrays |= {f"{moment}.{name}": view for name, view in named.items()}
        return arrays

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Takes what `state` gave, or a checkpoint of version 1, which has each moment as one vector."""
        moments = self._moments()
        by_position = moments.keys() <= arrays.keys()
        check_shapes(arrays, moments if by_position else self.state())
        for moment, vector in moments.items():
            keys = [moment] if by_position else [f"{moment}.{name}" for name in self.parameters.spans]
            saved = np.concatenate([arrays[key].ravel() for key in keys])
            vector[:] = self.parameters.compute.to_device(saved)
        self.steps = int(arrays[f"{self.name}.steps"][0])
