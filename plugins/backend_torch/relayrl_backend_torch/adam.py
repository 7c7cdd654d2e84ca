"""Adam (Kingma and Ba 2015, arXiv:1412.6980) on one flat vector, for NumPy and torch alike."""

import math
from collections.abc import Mapping

import numpy as np

from relayrl_backend_torch.arrays import Array
from relayrl_backend_torch.parameters import Parameters
from relayrl_core import ConfigError, RelayError

_BETA1, _BETA2 = 0.9, 0.999
# Arithmetic on denormal numbers (below 1e-38) is slow. A moment above the floor cannot decay
# that far between two flushes.
_FLOOR, _FLUSH_STEPS = 1e-30, 128


class Adam:
    """`name` prefixes its entries in a checkpoint, and `max_norm` limits the whole gradient's norm."""

    def __init__(
        self, parameters: Parameters, *, eps: float = 1e-8, max_norm: float | None = None, name: str = "adam"
    ) -> None:
        self._parameters, self._eps, self._max_norm, self._name = parameters, eps, max_norm, name
        size = len(parameters.values)
        # The moments leave out the paper's factors (1 - beta), which saves two passes a step.
        self._first, self._second, self._scratch = (parameters.compute.zeros(size) for _ in range(3))
        self.steps = 0

    def step(self, rate: float, rates: Mapping[str, float] | None = None) -> float:
        """Moves the weights against `parameters.gradients`, and returns their norm before clipping.

        `rates` gives other rates by name prefix. A gradient that is not finite raises `RelayError`
        and changes nothing.
        """
        parameters, first, second, scratch = self._parameters, self._first, self._second, self._scratch
        xp, gradients = parameters.compute.xp, parameters.gradients
        norm = math.sqrt(xp.dot(gradients, gradients))
        if not math.isfinite(norm):
            raise RelayError(
                "The gradient of the loss is NaN or infinite, so the step was not taken. Check the scale "
                "of the rewards and observations, or lower algorithm.learning_rate."
            )
        if self._max_norm is not None and norm > self._max_norm:
            gradients *= self._max_norm / (norm + 1e-6)
        self.steps += 1
        first *= _BETA1
        first += gradients
        second *= _BETA2
        second += xp.multiply(gradients, gradients, out=scratch)
        if self.steps % _FLUSH_STEPS == 0:
            first *= xp.abs(first) > _FLOOR
            second += _FLOOR

        spread = math.sqrt((1 - _BETA2) / (1 - _BETA2**self.steps))
        factor = (1 - _BETA1) / (1 - _BETA1**self.steps) / spread
        xp.sqrt(second, out=scratch)
        scratch += self._eps / spread
        xp.divide(first, scratch, out=scratch)
        if rates:
            for name, span in parameters.spans.items():
                scratch[span] *= factor * next((r for p, r in rates.items() if name.startswith(p)), rate)
        else:
            scratch *= factor * rate
        parameters.values -= scratch
        return norm

    def state(self) -> dict[str, Array]:
        to_numpy = self._parameters.compute.to_numpy
        return {
            f"{self._name}.first": to_numpy(self._first),
            f"{self._name}.second": to_numpy(self._second),
            f"{self._name}.steps": np.array([self.steps], np.int64),
        }

    def restore(self, arrays: Mapping[str, Array]) -> None:
        for key, own in self.state().items():
            if key not in arrays or arrays[key].shape != own.shape:
                raise ConfigError(
                    f'The checkpoint has no "{key}" that fits algorithm.network. '
                    "Set it back, or start afresh."
                )
        to_device = self._parameters.compute.to_device
        self._first[:] = to_device(arrays[f"{self._name}.first"])
        self._second[:] = to_device(arrays[f"{self._name}.second"])
        self.steps = int(arrays[f"{self._name}.steps"][0])
