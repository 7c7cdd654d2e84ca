"""REINFORCE, with the batch's mean return as its baseline."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

import relayrl_nets as nets
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Head, Model, State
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
        self._config, spaces = config, context.spaces
        self._head = head = Head(spaces.actions)
        self._features = nets.Features(spaces.observations)
        network = nets.NetworkConfig(hidden=config.hidden)
        self._compute = nets.Compute(context, network)
        mlp = nets.Mlp("policy", self._features.size, head.logits + head.parameters, network)
        initial = mlp.initial(np.random.default_rng(context.seed), output_gain=0.01)
        initial["policy.log_std"] = np.zeros(head.parameters, np.float32)
        self._weights = nets.Parameters(initial, self._compute)
        self._policy = nets.Network("policy", None, mlp, self._weights)
        self._step = nets.GradientStep(self._compute, self._descend)
        self._adam = nets.Adam(self._weights)
        self._exporter = nets.Exporter(spaces, head, self._features, mlp, self._weights)

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float]:
        batch = batches[SOLE_POLICY]
        assert batch.samples is not None  # A number for max_version_lag promises them.
        returns = returns_to_go(batch, self._config.gamma)
        advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
        columns = {"seen": self._features(batch.observations), "samples": batch.samples, "masks": batch.masks}
        return self._step.run([columns | {"advantages": advantages}], rate=self._config.learning_rate(progress))

    def _descend(self, steps: nets.Steps, rate: nets.Tensor) -> dict[str, nets.Tensor]:
        log_std = self._policy.weight("log_std") if self._head.parameters else None
        log_prob, entropy = nets.log_prob_and_entropy(
            self._head, self._policy(steps.seen), steps.samples, steps.masks, log_std
        )
        loss = -(log_prob * steps.advantages).mean()
        self._adam.minimize(loss, rate)
        return {"policy_loss": loss, "entropy": entropy.mean()}

    def models(self) -> dict[str, Model]:
        return {SOLE_POLICY: self._exporter.model(masked=True)}

    def state(self) -> State:
        return State(self._weights.arrays() | self._adam.state(), {"hidden": list(self._config.hidden)})

    def restore(self, state: State) -> None:
        if (saved := state.values.get("hidden")) != list(self._config.hidden):
            raise ConfigError(f"algorithm.hidden was {saved} in the checkpoint. Set it back.")
        self._weights.load(state.arrays)
        self._adam.restore(state.arrays)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        if len(models) != 1:
            raise ConfigError("run.start_from holds several policies. Give the folder of one of them.")
        self._exporter.load(*models.values())
