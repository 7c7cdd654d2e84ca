"""A learner's networks, optimisers and targets: how they are made, and their arrays in a checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np

from relayrl_nets.arrays import Array
from relayrl_nets.config import NetworkConfig
from relayrl_nets.networks.candidate_mlp import CandidateMlp
from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.networks.network import Network, Targets, Vector
from relayrl_nets.weights.adam import Adam
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.parameters import Parameters

Scheme = Literal["orthogonal", "uniform"]
_Named = TypeVar("_Named", Network, Vector)


class NetworkCollection:
    def __init__(self, encoder: Encoder, compute: Compute, rng: np.random.Generator) -> None:
        self._encoder, self._compute, self._rng = encoder, compute, rng
        self._named: dict[str, Network | Vector] = {}
        self.policy: Network | None = None
        """The network that actors run. The others may share its encoder."""
        self.optimizers: list[Adam] = []
        self.targets: list[Targets] = []

    def add(self, network: _Named) -> _Named:
        if self._named.setdefault(network.name, network) is not network:
            raise ValueError(f'There is a network or vector called "{network.name}" already.')
        return network

    def build(
        self,
        name: str,
        outputs: int | None,
        inputs: int | None,
        config: NetworkConfig,
        scheme: Scheme,
        output_gain: float,
        weights: Mapping[str, Array] | None,
        batch_norm: bool = False,
        is_policy: bool = False,
        encoded: bool = False,
    ) -> Network:
        encoder = self._encoder if inputs is None else None
        owner = self.policy if encoder and (config.share_encoder or config.memory) else None
        if config.ortho_init is not None:
            scheme, output_gain = ("orthogonal", output_gain) if config.ortho_init else ("uniform", 1.0)
        size = inputs or (self._encoder.policy_size if is_policy else self._encoder.size)
        mlp = None if outputs is None else Mlp(name, size, outputs, config, batch_norm)
        if outputs and (candidates := self._encoder.candidates) and (encoder or encoded):
            mlp = CandidateMlp.of(name, size, outputs, config, candidates.rows, batch_norm)
        initial: dict[str, Array] = {}
        with self._compute.learning():
            initial |= mlp.initial(self._rng, scheme=scheme, output_gain=output_gain) if mlp else {}
            initial |= encoder.initial(name, self._rng) if encoder and not owner else {}
        initial |= {f"{name}.{key}": array for key, array in (weights or {}).items()}
        parameters = Parameters(initial, self._compute)
        return self.add(Network(name, encoder, mlp, parameters, owner=owner, is_policy=is_policy))

    def add_optimizer(
        self, networks: Sequence[Network | Vector], name: str, eps: float, max_norm: float | None
    ) -> Adam:
        for network in networks:
            if any(network.parameters is adam.parameters for adam in self.optimizers):
                raise ValueError(f'The network "{network.name}" has an optimiser already.')
        if any(adam.name == name for adam in self.optimizers):
            raise ValueError(f'There is an optimiser called "{name}" already. Give this one another name.')
        arrays = {key: array for network in networks for key, array in network.parameters.arrays().items()}
        mlps = [network.mlp for network in networks if isinstance(network, Network) and network.mlp]
        layers = {key for mlp in mlps for layer in mlp.layers for key in layer.keys}
        # Checkpoints of version 1 hold the moments by position, in this order.
        order = sorted(arrays, key=lambda key: (key not in layers, f".{PREFIX}" not in key))
        parameters = Parameters({key: arrays[key] for key in order}, self._compute)
        for network in networks:
            network.parameters = parameters
        self.optimizers.append(Adam(parameters, eps=eps, max_norm=max_norm, name=name))
        return self.optimizers[-1]

    def _prefixes(self) -> dict[Parameters, str]:
        """Each vector of weights, with the prefix of its names in a checkpoint."""
        own = {network.parameters: "" for network in self._named.values()}
        return own | {targets.parameters: "target." for targets in self.targets}

    def state(self) -> dict[str, Array]:
        """The weights, the targets and the optimisers' moments."""
        arrays: dict[str, Array] = {}
        for weights, prefix in self._prefixes().items():
            arrays |= {prefix + key: array for key, array in weights.arrays().items()}
        for adam in self.optimizers:
            arrays |= adam.state()
        return arrays

    def load_weights(self, arrays: Mapping[str, Array]) -> None:
        """Sets the weights and the targets, but not the optimisers' moments."""
        for weights, prefix in self._prefixes().items():
            weights.load({key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)})
