"""Networks with their weights, to be called within a gradient step, and copies that follow them slowly."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_nets.arrays import Array, Floats
from relayrl_nets.engines.minibatch import Minibatch, count_rows, cut_columns, describe
from relayrl_nets.engines.step import GradientStep
from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.mlp import Mlp, Statistics
from relayrl_nets.tensors.functions import Tensor, cat
from relayrl_nets.weights.parameters import Parameters, polyak
from relayrl_nets.weights.running import maybe_running, running

# `predict` takes this many rows at a time, since the activations of a whole rollout may not fit in memory.
_ROWS, _ENCODED_ROWS, _MOST_PARTS = 2048, 256, 8


class Network:
    """An encoder and then an MLP, either of which may be absent. Its weights' names start with `name`.

    With an `owner`, the encoder's weights are that network's, and a step works its output out once for both.
    One that `is_policy` does not see the privileged keys.
    """

    def __init__(
        self,
        name: str,
        encoder: Encoder | None,
        mlp: Mlp | None,
        parameters: Parameters,
        *,
        frozen: bool = False,
        owner: "Network | None" = None,
        is_policy: bool = False,
    ) -> None:
        self.owner, self._is_policy = owner, is_policy
        self.bounded_from: int | None = None
        """If set, its outputs from this one on pass through tanh."""
        self.name, self.encoder, self.mlp, self.parameters = name, encoder, mlp, parameters
        self._frozen = frozen

    def __call__(self, inputs: Any, statistics: Statistics = ()) -> Tensor:
        """From what `Parts.inputs` gave, or without an encoder from [rows, inputs], to [rows, outputs]."""
        if self.encoder:
            encoded = inputs
            if self.encoder.learned:
                encoded = (self.owner or self)._encode(inputs)
                encoded = encoded.detach() if self._frozen else encoded
            inputs = self.encoder.fit_to(encoded, inputs, self._is_policy)
        outputs = self.mlp(self._read, inputs, statistics) if self.mlp else inputs
        if (start := self.bounded_from) is None:
            return outputs
        return cat([outputs[:, :start], outputs[:, start:].tanh()], 1) if start else outputs.tanh()

    def measure(self, *batches: Tensor) -> Statistics:
        """With `batch_norm`, what to call it with: the statistics over all these rows, with their gradients."""
        return self.mlp.measure(self._read, batches) if self.mlp else ()

    def _encode(self, inputs: Mapping[str, Tensor]) -> Tensor:
        shared, prefix = running().shared, f"{self.name}.{PREFIX}"
        if (key := (self, *map(id, inputs.values()))) not in shared:
            assert self.encoder is not None
            weights = {
                n.removeprefix(prefix): self._read(n) for n in self.parameters.spans if n.startswith(prefix)
            }
            # The key holds the inputs' ids. Keeping the inputs alive stops Python from reusing those ids.
            shared[key] = (self.encoder(weights, inputs), [*inputs.values()])
        return shared[key][0]

    def on(self, parameters: Parameters) -> "Network":
        """The same network on other weights, which no gradient reaches."""
        owner = self.owner and self.owner.on(
            parameters if self.owner.parameters is self.parameters else self.owner.parameters
        )
        other = Network(
            self.name, self.encoder, self.mlp, parameters, frozen=True, owner=owner, is_policy=self._is_policy
        )
        other.bounded_from = self.bounded_from
        return other

    def weight(self, key: str) -> Tensor | None:
        """The weight called `NAME.key`, if it has one."""
        return self._read(name) if (name := f"{self.name}.{key}") in self.parameters.spans else None

    def _read(self, name: str) -> Tensor:
        weight = running().read(self.parameters, name)
        return weight.detach() if self._frozen else weight

    def predict(self, inputs: Array | Mapping[str, Array]) -> Floats:
        """Calls it outside a gradient step, from NumPy to NumPy."""
        columns, compute = {"inputs": inputs}, self.parameters.compute
        most = (
            _ENCODED_ROWS
            if isinstance(inputs, dict) and not compute.tuned and compute.device == "cpu"
            else _ROWS
        )
        rows = count_rows(describe(columns)[1])
        if compute.tuned:  # Each part costs Python's time, so a very large rollout gets larger parts.
            most *= -(-rows // (most * _MOST_PARTS))
        if rows <= most:
            return self._forward.run([columns])["outputs"]  # type: ignore[no-any-return]
        spans = [slice(start, start + most) for start in range(0, rows, most)]
        # The torch engine uploads images once for all the parts, and for the update that follows.
        parts = (cut_columns(columns, span) if compute.tuned else Minibatch(columns, span) for span in spans)
        with compute.learning():
            return np.concatenate([self._forward.run([part])["outputs"] for part in parts])

    @functools.cached_property
    def _forward(self) -> GradientStep:
        return GradientStep(
            self.parameters.compute, lambda steps: {"outputs": self.on(self.parameters)(steps.inputs)}
        )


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
        return network.on(self.parameters)

    def follow(self, tau: Tensor = 1.0) -> None:
        """Moves the copy that share of the way to the present weights, within a gradient step or outside."""
        if engine := maybe_running():
            engine.follow(self.parameters, self._source, tau)
        else:
            polyak(self.parameters.values, self._source.values, tau)
