"""The gradient of PPO's loss, written out. Tests hold it to that of `general_loss.py`.

Arrays and symbols here are [features, rows].
"""

import functools
import math
import operator

import numpy as np

from relayrl_algo_ppo.advantage import Floats
from relayrl_algo_ppo.rollout import Inputs, Rollout
from relayrl_backend_torch import Kernel, Mlp, Parameters, Symbol, TunedMlp
from relayrl_core import Head

Results = tuple[list[Symbol], dict[str, Symbol]]
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class TunedLoss:
    def __init__(self, head: Head, policy: Mlp, critic: Mlp, parameters: Parameters, vf_coef: float) -> None:
        self._head, self._vf_coef, self._parameters = head, vf_coef, parameters
        self._policy, self._critic = TunedMlp(policy, parameters), TunedMlp(critic, parameters)
        self._log_std = f"{policy.name}.log_std"
        self._kernel = Kernel(parameters, self._policy_gradients, self._critic_gradients)

    def values(self, critic_inputs: Inputs) -> Floats:
        assert isinstance(critic_inputs, np.ndarray)
        return self._critic.predict(critic_inputs)[:, 0]

    def load(self, rollout: Rollout) -> None:
        head, samples = self._head, rollout.samples.T
        assert isinstance(rollout.inputs, np.ndarray) and isinstance(rollout.critic_inputs, np.ndarray)
        one_hots = [np.arange(options)[:, None] == samples[n] for n, options in enumerate(head.choices)]
        columns = {
            "inputs": rollout.inputs.T,
            "taken": np.concatenate([*one_hots, samples[len(head.choices) :]]),
            "log_probs": rollout.log_probs[None],
            "advantages": rollout.advantages[None],
            "returns": rollout.returns[None],
        }
        if rollout.critic_inputs is not rollout.inputs:
            columns["critic_inputs"] = rollout.critic_inputs.T
        if rollout.masks is not None:
            columns["allowed"] = rollout.masks.T
        # One table is quicker to hand over than several.
        self._table = np.concatenate(list(columns.values()), dtype=np.float32)
        stop = 0
        self._spans = {name: slice(stop, stop := stop + len(column)) for name, column in columns.items()}

    def differentiate(self, rows: slice, clip_range: float, ent_coef: float, measure: bool) -> Floats | None:
        share = 1 / (rows.stop - rows.start)
        terms = self._kernel(self._table[:, rows], share, clip_range, ent_coef or None, measure)
        return terms if measure else None

    def _policy_gradients(
        self, table: Symbol, share: Symbol, clip_range: Symbol, ent_coef: Symbol | None, measure: bool
    ) -> Results:
        """`share` is one row's part in the mean."""
        head, steps = self._head, {name: table[span] for name, span in self._spans.items()}
        acted = self._policy.forward(steps["inputs"])
        # For each part of the action: these two, and their gradients by the network's outputs.
        log_probs, entropies, scores, spreadings = [], [], [], []
        for group in head.groups:
            logs = acted.outputs[group].log_softmax(steps["allowed"][group] if "allowed" in steps else None)
            probs, chosen = logs.exp(), steps["taken"][group]
            log_probs.append((logs * chosen).sum())
            entropies.append(-(probs * logs).sum())
            scores.append(chosen - probs)
            spreadings.append(-probs * (logs + entropies[-1]))
        if head.parameters:
            log_std = Symbol.watching(self._parameters[self._log_std])
            precision = (-log_std).exp()
            noise = (steps["taken"][head.logits :] - acted.outputs[head.logits :]) * precision
            squares, constant = noise * noise, (log_std + _HALF_LOG_TAU).sum()
            log_probs.append(-0.5 * squares.sum() - constant)
            scores.append(noise * precision)
            spreadings.append(0 * noise)
            entropies.append(spreadings[-1].sum() + (constant + 0.5 * head.parameters))
        log_ratio = functools.reduce(operator.add, log_probs) - steps["log_probs"]

        # min(r * A, clip(r) * A) is min(r * A, A + clip_range * |A|), and flat where the second is less.
        advantages = steps["advantages"]
        gain, ceiling = log_ratio.exp() * advantages, advantages + clip_range * advantages.abs()
        weight = gain * (gain <= ceiling) * -share
        delta = Symbol.join(scores) * weight
        if ent_coef is not None:
            delta -= Symbol.join(spreadings) * (ent_coef * share)
        gradients = acted.gradients(delta)
        if head.parameters:
            by_log_std = (squares - 1) * weight
            gradients[self._log_std] = (by_log_std - (0 if ent_coef is None else ent_coef * share)).sum_rows()
        terms = [log_ratio, gain.minimum(ceiling), functools.reduce(operator.add, entropies)]
        return terms if measure else [], gradients

    def _critic_gradients(
        self, table: Symbol, share: Symbol, _: Symbol, __: Symbol | None, measure: bool
    ) -> Results:
        spans = self._spans
        valued = self._critic.forward(table[spans.get("critic_inputs", spans["inputs"])])
        error = valued.outputs - table[spans["returns"]]
        return [error] if measure else [], valued.gradients(error * (2 * self._vf_coef * share))
