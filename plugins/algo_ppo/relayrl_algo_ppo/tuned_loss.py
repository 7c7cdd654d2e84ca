"""The gradient of PPO's loss, written out in NumPy. Tests hold it to that of `general_loss.py`.

Arrays here are [features, rows], as `TunedMlp` has them.
"""

import math
from typing import Any

import numpy as np

from relayrl_algo_ppo.advantage import Floats
from relayrl_algo_ppo.rollout import Inputs, Rollout
from relayrl_backend_torch import Mlp, Parameters, TunedMlp
from relayrl_core import Head

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_MASKED = np.float32(-1e9)  # Minus infinity would make an entropy term 0 * inf.
# The methods of the same names pass through Python first.
_sum, _max = np.add.reduce, np.maximum.reduce


class TunedLoss:
    def __init__(
        self, head: Head, policy: Mlp, critic: Mlp, parameters: Parameters, vf_coef: float, batch_size: int
    ) -> None:
        self._twice = parameters.compute.twice(batch_size * len(parameters.values) // 2)
        self._head, self._vf_coef = head, vf_coef
        self._policy, self._critic = TunedMlp(policy, parameters), TunedMlp(critic, parameters)
        if head.parameters:
            self._log_std = parameters[f"{policy.name}.log_std"]
            self._log_std_gradient = parameters.gradient(f"{policy.name}.log_std")

    def values(self, critic_inputs: Inputs) -> Floats:
        assert isinstance(critic_inputs, np.ndarray)
        return self._critic.predict(critic_inputs)[:, 0]

    def load(self, rollout: Rollout) -> None:
        head, rows = self._head, len(rollout.returns)
        assert isinstance(rollout.inputs, np.ndarray) and isinstance(rollout.critic_inputs, np.ndarray)
        self._rollout = rollout
        self._inputs = np.ascontiguousarray(rollout.inputs.T)
        self._critic_inputs = np.ascontiguousarray(rollout.critic_inputs.T)
        self._magnitudes = np.abs(rollout.advantages)
        self._drawn = np.ascontiguousarray(rollout.samples[:, len(head.choices) :].T)
        self._chosen = np.empty((head.logits, rows), np.float32)
        for index, group in enumerate(head.groups):
            options = np.arange(head.choices[index], dtype=np.float32)
            self._chosen[group] = options[:, None] == rollout.samples[:, index]
        self._forbidden = None if rollout.masks is None else np.ascontiguousarray(~rollout.masks.T)

    def differentiate(self, rows: slice, clip_range: float, ent_coef: float, measure: bool) -> Floats | None:
        share, chunks = 1 / (rows.stop - rows.start), TunedMlp.chunks(rows.start, rows.stop)

        def network(index: int) -> list[Any]:
            if index:
                return [self._critic_chunk(chunk, share, chunk.start > rows.start) for chunk in chunks]
            return [
                self._policy_chunk(c, share, clip_range, ent_coef, measure, c.start > rows.start)
                for c in chunks
            ]

        terms, errors = self._twice(network)
        if not measure:
            return None
        log_ratio, surrogate, entropy = map(np.concatenate, zip(*terms, strict=True))
        return np.stack([log_ratio, surrogate, np.concatenate(errors), entropy])

    def _critic_chunk(self, rows: slice, share: float, add: bool) -> Floats:
        error = self._critic.forward(self._critic_inputs[:, rows]) - self._rollout.returns[rows]
        self._critic.backward(error * (2 * self._vf_coef * share), add=add)
        return error.ravel()

    def _policy_chunk(
        self, rows: slice, share: float, clip_range: float, ent_coef: float, measure: bool, add: bool
    ) -> tuple[Floats, Floats, Floats]:
        """`share` is one row's part in the mean. The entropy is worked out only if it is needed."""
        head, rollout = self._head, self._rollout
        outputs = self._policy.forward(self._inputs[:, rows])
        log_ratio = -rollout.log_probs[rows]
        entropy = np.zeros(len(log_ratio), np.float32)
        # The gradients of the log-probability and of the entropy, with respect to the outputs.
        score = np.empty_like(outputs)
        spreading = np.zeros_like(outputs) if ent_coef else None

        if self._forbidden is not None:
            np.copyto(outputs[: head.logits], _MASKED, where=self._forbidden[:, rows])
        for group in head.groups:
            log_probs, chosen = outputs[group], self._chosen[group, rows]
            log_probs -= _max(log_probs)
            probs = np.exp(log_probs)
            total = _sum(probs)
            probs /= total
            log_probs -= np.log(total)
            log_ratio += _sum(log_probs * chosen)
            np.subtract(chosen, probs, score[group])
            if measure or ent_coef:
                own = -_sum(probs * log_probs)
                entropy += own
                if spreading is not None:
                    spreading[group] = -probs * (log_probs + own)
        if head.parameters:
            precision = np.exp(-self._log_std)[:, None]
            noise = (self._drawn[:, rows] - outputs[head.logits :]) * precision
            squares = np.square(noise)
            constant = float(_sum(self._log_std)) + head.parameters * _HALF_LOG_TAU
            log_ratio -= 0.5 * _sum(squares) + constant
            entropy += constant + 0.5 * head.parameters
            np.multiply(noise, precision, score[head.logits :])

        # min(r * A, clip(r) * A) is min(r * A, A + clip_range * |A|), and flat where the second is less.
        advantages = rollout.advantages[rows]
        gain = np.exp(log_ratio) * advantages
        ceiling = advantages + clip_range * self._magnitudes[rows]
        weight = gain * (gain <= ceiling)
        weight *= -share

        score *= weight
        if spreading is not None:
            score -= (ent_coef * share) * spreading
        self._policy.backward(score, add=add)
        if head.parameters:
            gradient = (squares - 1) @ weight - ent_coef * share * len(weight)
            self._log_std_gradient[:] = gradient + self._log_std_gradient if add else gradient
        return log_ratio, np.minimum(gain, ceiling) if measure else gain, entropy
