"""An `Encoder` at work under torch's autograd."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from relayrl_backend_torch.cnn import Cnn
from relayrl_backend_torch.encoder import PREFIX, VECTOR, Encoder
from relayrl_backend_torch.features import port_name
from relayrl_backend_torch.parameters import Parameters


class TorchEncoder:
    """Runs on the weights that `encoder.initial(name, rng)` gave, as `parameters` now has them."""

    def __init__(self, encoder: Encoder, name: str, parameters: Parameters) -> None:
        self._encoder = encoder
        prefix = f"{name}.{PREFIX}"
        self._weights = {
            k.removeprefix(prefix): parameters[k] for k in parameters.spans if k.startswith(prefix)
        }

    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """From what `Encoder.inputs` gave, as tensors, to [rows, encoder.size]."""
        encoder = self._encoder
        if encoder.module:
            leaves = {
                path: inputs[VECTOR][:, span].reshape(-1, *encoder.layout.leaves[path].shape)
                for path, span in encoder.features.spans().items()
            }
            ordered = [leaves[p] if p in leaves else inputs[port_name(p)] for p in encoder.layout.leaves]
            return encoder.module(ordered, self._weights)
        pieces = [inputs[VECTOR]] if encoder.features.size else []
        for index, (path, cnn) in enumerate(encoder.cnns.items()):
            pieces.append(self._see(cnn, f"cnn{index}", inputs[port_name(path)]))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)

    def _see(self, cnn: Cnn, name: str, image: Tensor) -> Tensor:
        def layer(index: int) -> tuple[Tensor, Tensor]:
            return self._weights[f"{name}.{index}.weight"], self._weights[f"{name}.{index}.bias"]

        values = (image.movedim(-1, -3) if cnn.channels_last else image).reshape(-1, *cnn.shape)
        values = values.to(torch.float32, memory_format=torch.channels_last).sub_(cnn.low).mul_(cnn.scale)
        for index, conv in enumerate(cnn.convs):
            values = functional.conv2d(values, *layer(index), conv.stride, conv.padding).relu_()
        return functional.linear(values.flatten(1), *layer(len(cnn.convs))).relu_()
