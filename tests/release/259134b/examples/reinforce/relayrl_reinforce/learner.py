"""REINFORCE, with the batch's mean return as its baseline."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

import relayrl_nets as nets
from relayrl_core import SOLE_POLICY, Batch, Context, Model, State
from relayrl_reinforce import ReinforceConfig


def returns_to_go(batch: Batch, gamma: float) -> NDArray[np.float32]:
    """For each step, the discounted rewards from there to the end of its trajectory."""
    returns = batch.rewards.copy()
    for last, length in zip(batch.last_rows, batch.lengths, strict=True):
        for row in range(last - 1, last - length, -1):
            returns[row] += gamma * returns[row + 1]
    return returns


class ReinforceLearner:
    max_version_lag = 0  # The gradient holds only for steps that the present model took.

    def __init__(self, config: ReinforceConfig, context: Context) -> None:
        self.interval = config.n_steps * context.copies
        self._config = config
        self._parts = parts = nets.Parts(context, nets.NetworkConfig(hidden=config.hidden))
        self._policy = parts.policy(output_gain=0.01)
        self._adam = parts.optimizer(self._policy)
        self._step = parts.gradient_step(self._descend)

    def _descend(self, steps: nets.Steps, rate: nets.Tensor) -> dict[str, nets.Tensor]:
        outputs, log_std = self._policy(steps.inputs), self._policy.weight("log_std")
        log_prob, entropy = nets.log_prob_and_entropy(
            self._parts.head, outputs, steps.samples, steps.masks, log_std
        )
        loss = -(log_prob * steps.advantages).mean()
        self._adam.minimize(loss, rate)
        return {"policy_loss": loss, "entropy": entropy.mean()}

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float]:
        batch = batches[SOLE_POLICY]
        self._parts.observe(batch)
        returns = returns_to_go(batch, self._config.gamma)
        minibatch = {
            "inputs": self._parts.inputs(batch.observations),
            "samples": batch.samples,
            "masks": batch.masks,
            "advantages": (returns - returns.mean()) / (returns.std() + 1e-8),
        }
        return self._step.run([minibatch], rate=self._config.learning_rate(progress))

    def models(self) -> dict[str, Model]:
        return self._parts.models()

    def state(self) -> State:
        return self._parts.state()

    def restore(self, state: State) -> None:
        self._parts.restore(state)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        self._parts.start_from(models, state)
