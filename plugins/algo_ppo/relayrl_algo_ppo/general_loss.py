"""PPO's loss as the paper gives it, for autograd."""

import attrs
import torch

from relayrl_algo_ppo.advantage import Floats
from relayrl_algo_ppo.rollout import Rollout
from relayrl_backend_torch import Mlp, Parameters, TorchMlp, log_prob_and_entropy
from relayrl_core import Head


class GeneralLoss:
    def __init__(self, head: Head, policy: Mlp, critic: Mlp, parameters: Parameters, vf_coef: float) -> None:
        self._head, self._parameters, self._vf_coef = head, parameters, vf_coef
        self._policy, self._critic = TorchMlp(policy, parameters), TorchMlp(critic, parameters)
        self._log_std = parameters[f"{policy.name}.log_std"] if head.parameters else None

    def values(self, critic_inputs: Floats) -> Floats:
        return self._critic.predict(critic_inputs)[:, 0]

    def load(self, rollout: Rollout) -> None:
        to_device = self._parameters.compute.to_device
        arrays = attrs.asdict(rollout, recurse=False)
        self._tensors = {name: to_device(array) for name, array in arrays.items() if array is not None}

    def differentiate(self, rows: slice, clip_range: float, ent_coef: float, measure: bool) -> Floats | None:
        steps = {name: tensor[rows] for name, tensor in self._tensors.items()}
        log_prob, entropy = log_prob_and_entropy(
            self._head, self._policy(steps["inputs"]), steps["samples"], steps.get("masks"), self._log_std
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
        return self._parameters.compute.to_numpy(torch.stack([log_ratio, surrogate, error, entropy]))
