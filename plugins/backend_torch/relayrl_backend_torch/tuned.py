"""The tuned path: an MLP's forward and backward passes, written out on symbols [features, rows]."""

import attrs
import numpy as np

from relayrl_backend_torch.arrays import Floats
from relayrl_backend_torch.kernel import Kernel
from relayrl_backend_torch.mlp import NORM_EPSILON, Mlp
from relayrl_backend_torch.parameters import Parameters
from relayrl_backend_torch.symbols import Symbol, product, relu, relu_slope


@attrs.frozen(eq=False)
class _Norm:
    """LayerNorm (Ba et al. 2016, arXiv:1607.06450), before its gain and shift."""

    normed: Symbol
    inverse_std: Symbol

    @classmethod
    def of(cls, values: Symbol) -> "_Norm":
        centred = values - _mean(values)
        inverse_std = 1 / (_mean(centred * centred) + NORM_EPSILON).sqrt()
        return cls(centred * inverse_std, inverse_std)

    def backward(self, delta: Symbol) -> Symbol:
        return (delta - _mean(delta) - self.normed * _mean(delta * self.normed)) * self.inverse_std


def _mean(values: Symbol) -> Symbol:
    return values.sum() * (1 / values.shape[0])


class Pass:
    """One forward pass. A `delta` is a loss's gradient by its `outputs`."""

    def __init__(self, mlp: Mlp, weights: dict[str, Symbol], inputs: Symbol) -> None:
        self._weights, self._tanh = weights, mlp.config.activation == "tanh"
        self._trail: list[tuple[str, Symbol, _Norm | None]] = []
        """Each layer's name, its input and its LayerNorm."""
        values = inputs
        for layer in mlp.layers:
            name, below, norm = layer.name, values, None
            values = product(weights[f"{name}.weight"], below, weights[f"{name}.bias"])
            if layer.norm:
                norm = _Norm.of(values)
                values = norm.normed * weights[f"{name}.gain"] + weights[f"{name}.shift"]
            if layer.hidden:
                values = values.tanh() if self._tanh else relu(values)
            self._trail.append((name, below, norm))
        self.outputs = values

    def gradients(self, delta: Symbol) -> dict[str, Symbol]:
        """By parameter name, summed over the rows."""
        return self._backward(delta)[0]

    def input_gradient(self, delta: Symbol) -> Symbol:
        return self._backward(delta)[1]

    def _backward(self, delta: Symbol) -> tuple[dict[str, Symbol], Symbol]:
        """A kernel works out only what is used, so neither caller pays for the other's part."""
        gradients = {}
        for index, (name, below, norm) in reversed(list(enumerate(self._trail))):
            if norm is not None:
                gradients[f"{name}.gain"] = (delta * norm.normed).sum_rows()
                gradients[f"{name}.shift"] = delta.sum_rows()
                delta = norm.backward(delta * self._weights[f"{name}.gain"])
            gradients[f"{name}.weight"], gradients[f"{name}.bias"] = delta @ below.T, delta.sum_rows()
            delta = self._weights[f"{name}.weight"].T @ delta
            if index:
                delta *= 1 - below * below if self._tanh else relu_slope(below)
        return gradients, delta


class TunedMlp:
    def __init__(self, mlp: Mlp, parameters: Parameters) -> None:
        self._mlp = mlp
        self._weights = {key: Symbol.watching(parameters[key]) for layer in mlp.layers for key in layer.keys}
        self._predict = Kernel(parameters, lambda inputs: ([self.forward(inputs).outputs], {}))

    def forward(self, inputs: Symbol) -> Pass:
        """For a `Kernel`'s function."""
        return Pass(self._mlp, self._weights, inputs)

    def predict(self, inputs: Floats) -> Floats:
        """From NumPy to NumPy: [rows, inputs] to [rows, outputs]."""
        # Whole vector registers cost no more, and ragged batches then share a few of the kernel's plans.
        padded = np.zeros((inputs.shape[1], -(-len(inputs) // 16) * 16), np.float32)
        padded[:, : len(inputs)] = inputs.T
        return self._predict(padded).T[: len(inputs)]
