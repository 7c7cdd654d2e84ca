"""Networks with their weights, to be called within a gradient step, and copies that follow them slowly."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array, Floats
from relayrl_nets.engines.minibatch import count_rows, map_columns
from relayrl_nets.engines.step import GradientStep
from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.tensors.functions import Tensor
from relayrl_nets.weights.parameters import Parameters
from relayrl_nets.weights.running import maybe_running, running

_ENCODED_ROWS = 256  # A whole rollout of images, as floats, may not fit in memory.


class Network:
    """An encoder and then an MLP, either of which may be absent. Its weights' names start with `name`."""

    def __init__(
        self,
        name: str,
        encoder: Encoder | None,
        mlp: Mlp | None,
        parameters: Parameters,
        *,
        frozen: bool = False,
    ) -> None:
        self.name, self.encoder, self.mlp, self.parameters = name, encoder, mlp, parameters
        self._frozen = frozen

    def __call__(self, inputs: Any) -> Tensor:
        """From what `Parts.inputs` gave, or without an encoder from [rows, inputs], to [rows, outputs]."""
        if self.encoder and self.encoder.learned:
            from relayrl_nets.networks.torch_encoder import encode

            prefix = f"{self.name}.{PREFIX}"
            names = [name for name in self.parameters.spans if name.startswith(prefix)]
            inputs = encode(
                self.encoder, {name.removeprefix(prefix): self._read(name) for name in names}, inputs
            )
        return self.mlp(self._read, inputs) if self.mlp else inputs

    def weight(self, key: str) -> Tensor | None:
        """The weight called `NAME.key`, if it has one."""
        return self._read(name) if (name := f"{self.name}.{key}") in self.parameters.spans else None

    def _read(self, name: str) -> Tensor:
        weight = running().read(self.parameters, name)
        return weight.detach() if self._frozen else weight

    def predict(self, inputs: Array | Mapping[str, Array]) -> Floats:
        """Calls it outside a gradient step, from NumPy to NumPy."""
        parts = [{"inputs": inputs}]
        if isinstance(inputs, dict):
            starts = range(0, count_rows(inputs), _ENCODED_ROWS)
            parts = [map_columns(lambda _, a, n=n: a[n : n + _ENCODED_ROWS], parts[0]) for n in starts]  # type: ignore[misc]
        return np.concatenate([self._forward.run([part])["outputs"] for part in parts])

    @functools.cached_property
    def _forward(self) -> GradientStep:
        frozen = Network(self.name, self.encoder, self.mlp, self.parameters, frozen=True)
        return GradientStep(self.parameters.compute, lambda steps: {"outputs": frozen(steps.inputs)})


class Vector:
    """Calling it, within a gradient step, gives its weights."""

    def __init__(self, name: str, parameters: Parameters) -> None:
        self.name, self.parameters = name, parameters

    def __call__(self) -> Tensor:
        return running().read(self.parameters, self.name)


class Targets:
    """A copy of all the weights that an optimiser moves. No gradient reaches it."""

    def __init__(self, source: Parameters) -> None:
        self._source = source
        self.parameters = Parameters(source.arrays(), source.compute)

    def of(self, network: Network) -> Network:
        """The same network, on the copied weights."""
        if network.parameters is not self._source:
            raise ValueError(f'The network "{network.name}" is not among those of these targets\' optimiser.')
        return Network(network.name, network.encoder, network.mlp, self.parameters, frozen=True)

    def follow(self, tau: Tensor = 1.0) -> None:
        """Moves the copy that share of the way to the present weights, within a gradient step or outside."""
        if engine := maybe_running():
            engine.follow(self.parameters, self._source, tau)
        else:
            self.parameters.follow(self._source, tau)
