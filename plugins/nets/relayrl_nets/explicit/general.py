"""Networks for a learner that calls torch's autograd itself."""

from collections.abc import Mapping

from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.tensors.functions import Tensor
from relayrl_nets.weights.parameters import Parameters


class TorchMlp:
    def __init__(self, mlp: Mlp, parameters: Parameters) -> None:
        self._mlp, self._parameters = mlp, parameters

    def __call__(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows, outputs]."""
        return self._mlp(self._parameters.__getitem__, inputs)


class TorchEncoder:
    """Runs on the weights that `encoder.initial(name, rng)` gave, as `parameters` now has them."""

    def __init__(self, encoder: Encoder, name: str, parameters: Parameters) -> None:
        self._encoder, prefix = encoder, f"{name}.{PREFIX}"
        self._weights = {
            k.removeprefix(prefix): parameters[k] for k in parameters.spans if k.startswith(prefix)
        }

    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """From what `Encoder.inputs` gave, as tensors, to [rows, encoder.size]."""
        return self._encoder(self._weights, inputs)
