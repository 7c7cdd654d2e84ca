"""The general path: networks and distributions under torch's autograd, on any device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from relayrl_backend_torch.mlp import NORM_EPSILON, Mlp
from relayrl_backend_torch.parameters import Parameters
from relayrl_backend_torch.symbols import MASKED
from relayrl_core import Head

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class TorchMlp:
    def __init__(self, mlp: Mlp, parameters: Parameters) -> None:
        self._layers = [[parameters[key] for key in layer.keys] for layer in mlp.layers]
        self._activate = torch.tanh if mlp.config.activation == "tanh" else torch.relu

    def __call__(self, inputs: Tensor) -> Tensor:
        """[rows, inputs] to [rows, outputs]."""
        values = inputs
        for index, (weight, bias, *norm) in enumerate(self._layers, 1):
            values = functional.linear(values, weight, bias)
            if norm:
                values = functional.layer_norm(values, values.shape[-1:], norm[0], norm[1], NORM_EPSILON)
            if index < len(self._layers):
                values = self._activate(values)
        return values


def log_prob_and_entropy(
    head: Head, outputs: Tensor, samples: Tensor, masks: Tensor | None = None, log_std: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Both [rows], under a `gaussian` head whose logits and means are `outputs`.

    `samples` and `masks` are a `Batch`'s. A head with parameters needs their `log_std`.
    """
    log_prob = entropy = outputs.new_zeros(len(outputs))
    for index, group in enumerate(head.groups):
        logits = outputs[:, group]
        if masks is not None:
            logits = logits.masked_fill(~masks[:, group], MASKED)
        log_probs = logits.log_softmax(dim=1)
        log_prob = log_prob + log_probs.gather(1, samples[:, index, None].long())[:, 0]
        entropy = entropy - (log_probs.exp() * log_probs).sum(dim=1)
    if head.parameters:
        if log_std is None:
            raise TypeError("A head with continuous parameters needs log_std.")
        noise = (samples[:, len(head.choices) :] - outputs[:, head.logits :]) / log_std.exp()
        log_prob = log_prob - (0.5 * noise.square() + log_std + _HALF_LOG_TAU).sum(dim=1)
        entropy = entropy + (0.5 + log_std + _HALF_LOG_TAU).sum(dim=-1)
    return log_prob, entropy
