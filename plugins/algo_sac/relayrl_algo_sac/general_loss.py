"""SAC's losses as the paper gives them, for autograd."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from relayrl_algo_sac.arrays import Floats
from relayrl_algo_sac.loss import HALF_LOG_TAU, LOG_STD_RANGE, Pair
from relayrl_algo_sac.networks import CRITICS, Networks
from relayrl_algo_sac.replay import Minibatch
from relayrl_backend_torch import Encoder, Parameters, TorchEncoder, TorchMlp
from relayrl_core import Head

_MASKED = -1e9  # Minus infinity would make an entropy term 0 * inf.


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A draw in (-1, 1), [rows, parameters], and its log density, [rows]."""
    log_std = log_std.clamp(*LOG_STD_RANGE)
    drawn = mean + log_std.exp() * noise
    # log(1 - tanh(u)^2), in a form that stays finite for large u.
    log_slope = 2 * (math.log(2) - drawn - functional.softplus(-2 * drawn))
    return drawn.tanh(), (-0.5 * noise.square() - log_std - HALF_LOG_TAU - log_slope).sum(dim=1)


class _Critics:
    def __init__(self, encoder: Encoder, networks: Networks, weights: Parameters) -> None:
        self._encoder = TorchEncoder(encoder, CRITICS, weights)
        self._mlps = [TorchMlp(critic, weights) for critic in networks.critics]

    def __call__(self, inputs: dict[str, Tensor], parameters: Tensor) -> Tensor:
        """[2, rows, options]."""
        joined = torch.cat([self._encoder(inputs), parameters], dim=1)
        return torch.stack([mlp(joined) for mlp in self._mlps])


class GeneralLoss:
    def __init__(self, head: Head, encoder: Encoder, networks: Networks, gamma: float) -> None:
        self._head, self._encoder, self._networks, self._gamma = head, encoder, networks, gamma
        self._compute = networks.actor_weights.compute
        self._actor_encoder = TorchEncoder(encoder, networks.actor.name, networks.actor_weights)
        self._actor = TorchMlp(networks.actor, networks.actor_weights)
        self._critics = _Critics(encoder, networks, networks.critic_weights)
        self._targets = _Critics(encoder, networks, networks.target_weights)

    def load(self, steps: Minibatch) -> None:
        to_device = self._compute.to_device
        self._inputs, self._next_inputs = (
            {name: to_device(array) for name, array in self._encoder.inputs(observations).items()}
            for observations in (steps.observations, steps.next_observations)
        )
        self._masks, self._next_masks = (
            None if masks is None else to_device(masks) for masks in (steps.masks, steps.next_masks)
        )
        self._actions, self._rewards = to_device(steps.actions), to_device(steps.rewards)
        self._terminated, self._weights = to_device(steps.terminated), to_device(steps.weights)

    def differentiate_critics(self, noise: Floats, temperatures: Pair) -> Floats:
        with torch.no_grad():
            value = self._value(self._targets, self._next_inputs, self._next_masks, noise, temperatures)[0]
            target = self._rewards + self._gamma * value.masked_fill(self._terminated, 0)
        count = len(self._head.choices)
        values = self._critics(self._inputs, self._actions[:, count:])
        taken = values[:, torch.arange(len(target)), self._actions[:, 0].long()] if count else values[..., 0]
        errors = taken - target
        self._networks.critic_weights.backward(0.5 * (self._weights * errors.square()).mean(dim=1).sum())
        return self._compute.to_numpy(errors)

    def differentiate_actor(self, noise: Floats, temperatures: Pair) -> tuple[float, Pair]:
        means = self._value(self._critics, self._inputs, self._masks, noise, temperatures).mean(dim=1)
        self._networks.actor_weights.backward(-means[0])
        value, *entropies = means.tolist()
        return -value, Pair(*entropies)

    def _value(
        self,
        critics: _Critics,
        inputs: dict[str, Tensor],
        masks: Tensor | None,
        noise: Floats,
        temperatures: Pair,
    ) -> Tensor:
        """[3, rows]: the soft value, the choice's entropy and the parameters'."""
        head = self._head
        outputs = self._actor(self._actor_encoder(inputs))
        logits, mean, log_std = outputs.tensor_split([head.logits, head.logits + head.parameters], dim=1)
        if not head.logits:
            logits = logits.new_zeros(len(logits), 1)
        log_probs = (logits if masks is None else logits.masked_fill(~masks, _MASKED)).log_softmax(dim=1)
        parameters, log_density = squashed_gaussian(mean, log_std, self._compute.to_device(noise))
        smaller = critics(inputs, parameters).amin(dim=0)
        entropy = -(log_probs.exp() * log_probs).sum(dim=1)
        bonus = temperatures.choice * entropy - temperatures.parameters * log_density
        return torch.stack([(log_probs.exp() * smaller).sum(dim=1) + bonus, entropy, -log_density])
