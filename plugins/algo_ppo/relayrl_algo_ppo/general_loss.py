"""PPO's loss as the paper gives it, for autograd."""

import operator
from typing import Any

import attrs
import torch

from relayrl_algo_ppo.advantage import Floats
from relayrl_algo_ppo.rollout import Inputs, Rollout, map_arrays
from relayrl_backend_torch import Encoder, Mlp, Parameters, TorchEncoder, TorchMlp, log_prob_and_entropy
from relayrl_core import Head

_ENCODED_ROWS = 256  # A whole rollout of images, as floats, may not fit in memory.


class _Network:
    def __init__(self, encoder: Encoder | None, mlp: Mlp, parameters: Parameters) -> None:
        self._encoder = encoder and TorchEncoder(encoder, mlp.name, parameters)
        self._mlp = TorchMlp(mlp, parameters)

    def __call__(self, inputs: Any) -> torch.Tensor:
        return self._mlp(self._encoder(inputs) if self._encoder else inputs)


class GeneralLoss:
    """`encoders` are the policy's and the critic's, where they have a learned one."""

    def __init__(
        self,
        head: Head,
        policy: Mlp,
        critic: Mlp,
        parameters: Parameters,
        vf_coef: float,
        encoders: tuple[Encoder | None, Encoder | None] = (None, None),
    ) -> None:
        self._head, self._parameters, self._vf_coef = head, parameters, vf_coef
        self._policy = _Network(encoders[0], policy, parameters)
        self._critic = _Network(encoders[1], critic, parameters)
        self._log_std = parameters[f"{policy.name}.log_std"] if head.parameters else None

    def values(self, critic_inputs: Inputs) -> Floats:
        compute, parts = self._parameters.compute, [critic_inputs]
        if isinstance(critic_inputs, dict):
            starts = range(0, len(next(iter(critic_inputs.values()))), _ENCODED_ROWS)
            parts = [{key: a[n : n + _ENCODED_ROWS] for key, a in critic_inputs.items()} for n in starts]
        with torch.no_grad():
            values = [self._critic(map_arrays(compute.to_device, part))[:, 0] for part in parts]
        return compute.to_numpy(torch.cat(values))

    def load(self, rollout: Rollout) -> None:
        self._tensors = map_arrays(self._parameters.compute.to_device, attrs.asdict(rollout, recurse=False))

    def differentiate(self, rows: slice, clip_range: float, ent_coef: float, measure: bool) -> Floats | None:
        steps = map_arrays(operator.itemgetter(rows), self._tensors)
        log_prob, entropy = log_prob_and_entropy(
            self._head, self._policy(steps["inputs"]), steps["samples"], steps["masks"], self._log_std
        )
        log_ratio = log_prob - steps["log_probs"]
        ratio, advantages = log_ratio.exp(), steps["advantages"]
        surrogate = torch.minimum(
            ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages
        )
        error = self._critic(steps["critic_inputs"])[:, 0] - steps["returns"]
        loss = (-surrogate + self._vf_coef * error.square() - ent_coef * entropy).mean()
        self._parameters.backward(loss)
        if not measure:
            return None
        return self._parameters.compute.to_numpy(torch.stack([log_ratio, surrogate, entropy, error]))
