"""Adam (Kingma and Ba 2015, arXiv:1412.6980) on one flat vector, for NumPy and torch alike."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_core import ConfigError, RelayError
from relayrl_nets.arrays import Array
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
        """Of a step that moves, and of one that must not."""
        self.steps = 0

    def minimize(self, loss: Tensor, rate: Tensor, rates: Mapping[str, Tensor] | None = None) -> None:
        """Within a `GradientStep`, moves the weights against the gradient of `loss`.

        `rates` gives other rates by name prefix.
        """
        running().minimize(self, loss, rate, rates or {})

    def step(self, rate: float, rates: Mapping[str, float] | None = None) -> float:
        """Moves the weights against `parameters.gradients`, and returns their norm before clipping.

        A gradient that is not finite raises `RelayError` and changes nothing.
        """
        if not math.isfinite(norm := self.apply(self.parameters.gradients, rate, rates or {})):
            raise not_finite()
        return norm

    def apply(self, gradients: Any, rate: float, rates: Mapping[str, float]) -> float:
        """Returns the gradient's norm, and changes nothing unless that is finite."""
        xp = self.parameters.compute.xp
        if math.isfinite(norm := math.sqrt(xp.dot(gradients, gradients))):
            if self.max_norm is not None and norm > self.max_norm:
                gradients *= self.max_norm / (norm + 1e-6)
            self.steps += 1
            self._move(
                xp,
                (*self.vectors, self._scratch),
                gradients,
                (BETA1, BETA2, *self.corrections(self.steps)),
                rate,
                rates,
            )
            self.flush(self.steps)
        return norm

    def corrections(self, step: int) -> tuple[float, float]:
        """For the step with this number, from 1: what multiplies its rate, and what is added to its divisor."""
        factor, spread = _corrections(step)
        return factor, self._eps / spread

    def apply_unseen(
        self,
        torch: Any,
        gradients: Tensor,
        corrections: Sequence[Tensor],
        going: Tensor,
        rate: Tensor,
        rates: Mapping[str, Tensor],
    ) -> None:
        """As `apply`, but reading no value, which on a GPU would be a wait.

        A gradient that is not finite clears the flag `going`, and without that flag nothing moves.
        """
        norm = torch.linalg.vector_norm(gradients)
        going &= norm < math.inf
        if self.max_norm is not None:
            gradients = gradients * torch.where(norm > self.max_norm, self.max_norm / (norm + 1e-6), 1)
        first, second, moving = torch.where(going, *torch.as_tensor(self._factors))
        vectors = [torch.as_tensor(vector) for vector in (*self.vectors, self._scratch)]
        factors = (first, second, moving * corrections[0], corrections[1])
        self._move(torch, vectors, torch.where(going, gradients, 0), factors, rate, rates)

    @property
    def vectors(self) -> Sequence[Any]:
        """The weights and their two moments."""
        return self.parameters.values, self._first, self._second

    def _move(
        self,
        xp: Any,
        vectors: Sequence[Any],
        gradients: Any,
        factors: Sequence[Any],
        rate: Any,
        rates: Mapping[str, Any],
    ) -> None:
        """`factors` are the two moments' decays, and the `corrections`."""
        (values, first, second, scratch), (first_decay, second_decay, factor, floor) = vectors, factors
        first *= first_decay
        first += gradients
        second *= second_decay
        second += xp.multiply(gradients, gradients, out=scratch)
        xp.sqrt(second, out=scratch)
        scratch += floor
        xp.divide(first, scratch, out=scratch)
        if rates:
            for name, span in self.parameters.spans.items():
                scratch[span] *= factor * next((r for p, r in rates.items() if name.startswith(p)), rate)
        else:
            scratch *= factor * rate
        values -= scratch

    def flush(self, steps: int) -> None:
        if steps % _FLUSH_STEPS == 0:
            self._first *= abs(self._first) > SMALLEST_MOMENT
            self._second += SMALLEST_MOMENT

    def state(self) -> dict[str, Array]:
        """The moments as two vectors, by position."""
        to_numpy = self.parameters.compute.to_numpy
        return {
            f"{self.name}.first": to_numpy(self._first),
            f"{self.name}.second": to_numpy(self._second),
            f"{self.name}.steps": np.array([self.steps], np.int64),
        }

    def named_state(self) -> dict[str, Array]:
        """The moments by parameter name, so that they still fit when the weights' order changes."""
        arrays = self.state()
        for moment in (f"{self.name}.first", f"{self.name}.second"):
            arrays |= {
                f"{moment}.{name}": view for name, view in self.parameters.named(arrays.pop(moment)).items()
            }
        return arrays

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Takes either form."""
        by_position = f"{self.name}.first" in arrays
        own = self.state() if by_position else self.named_state()
        for key, array in own.items():
            if key not in arrays or arrays[key].shape != array.shape:
                raise ConfigError(
                    f'The checkpoint has no "{key}" that fits algorithm.network. '
                    "Set it back, or start afresh."
                )
        for moment, vector in ((f"{self.name}.first", self._first), (f"{self.name}.second", self._second)):
            parts = [moment] if by_position else [f"{moment}.{name}" for name in self.parameters.spans]
            vector[:] = self.parameters.compute.to_device(
                np.concatenate([arrays[key].ravel() for key in parts])
            )
        self.steps = int(arrays[f"{self.name}.steps"][0])
