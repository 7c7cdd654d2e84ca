"""Double DQN on the tuned path, with the loss's gradient written out."""

from collections.abc import Mapping

import numpy as np

import relayrl_nets as nets
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Head, Model, Schedule, State
from relayrl_dqn import DqnConfig
from relayrl_dqn.replay import Replay, Rows


class DqnLearner:
    max_version_lag = None  # A step from any model will do.

    def __init__(self, config: DqnConfig, context: Context) -> None:
        self.interval = config.train_freq * context.copies
        self._config, spaces = config, context.spaces
        self._head = head = Head(spaces.actions, "greedy")
        if len(head.choices) > 1:
            raise ConfigError(f"dqn makes one choice, but env has {spaces.action}. Make that a Discrete.")
        network = nets.NetworkConfig(hidden=config.hidden, activation="relu")
        self._compute = nets.Compute(context, network)
        if not self._compute.tuned:
            raise ConfigError('dqn takes no images and no GPU. Set run.device = "cpu", or use "sac".')
        self._features = nets.Features(spaces.observations)
        self._rng = np.random.default_rng(context.seed)
        mlp = nets.Mlp("q", self._features.size, head.logits, network)
        initial = mlp.initial(self._rng, scheme="uniform")
        self._weights, self._frozen = (nets.Parameters(initial, self._compute) for _ in range(2))
        self._q, self._target = (nets.Network("q", None, mlp, each) for each in (self._weights, self._frozen))
        self._step = nets.GradientStep(self._compute, self._descend)
        self._adam = nets.Adam(self._weights, max_norm=10)
        self._exporter = nets.Exporter(spaces, head, self._features, mlp, self._weights)
        self._replay = Replay(config.buffer_size)
        self._epsilon = 1.0

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        config = self._config
        self._store(batches[SOLE_POLICY])
        if len(self._replay) < min(config.learning_starts, config.buffer_size):
            return None
        self._frozen.load(self._weights.arrays())
        errors = []
        with self._compute.learning():
            for _ in range(config.gradient_steps):
                rows = self._replay.sample(config.batch_size, self._rng)
                errors.append(self._update(rows, config.learning_rate(progress)))
        self._epsilon = Schedule(1.0, config.exploration_final_eps)(progress / config.exploration_fraction)
        return {"td_error": float(np.mean(errors)), "epsilon": self._epsilon}

    def _store(self, batch: Batch) -> None:
        seen = self._features(batch.observations)
        allowed = np.ones((len(batch), self._head.logits), bool)
        if batch.masks is not None:
            final = allowed[batch.last_rows] if batch.final_masks is None else batch.final_masks
            allowed = batch.following(batch.masks, final)
        self._replay.add(
            {
                "seen": seen,
                "action": self._head.encode(batch.actions)[:, 0].astype(np.int64),
                "reward": batch.rewards,
                "reached": batch.following(seen, self._features(batch.final_observations)),
                "allowed": allowed,
                # A truncated or cut trajectory still had a future, so only termination drops its value.
                "terminated": batch.at_steps(batch.terminated),
            }
        )

    def _update(self, rows: Rows, rate: float) -> float:
        """Takes a step against half the mean squared error, and returns the mean size of the errors."""
        each = np.arange(len(rows["reward"]))
        # One network chooses the next action and the other values it, which curbs overestimation.
        best = np.where(rows["allowed"], self._q.predict(rows["reached"]), -np.inf).argmax(axis=1)
        future = np.where(rows["terminated"], 0, self._target.predict(rows["reached"])[each, best])
        chosen = np.arange(self._head.logits)[:, None] == rows["action"]
        targets = rows["reward"] + self._config.gamma * future
        columns = {"seen": rows["seen"], "chosen": chosen.T, "targets": targets}
        return self._step.run([columns], rate=rate)["error"]

    def _descend(self, steps: nets.Steps, rate: nets.Tensor) -> dict[str, nets.Tensor]:
        errors = (self._q(steps.seen) * steps.chosen).sum(1) - steps.targets
        self._adam.minimize(0.5 * errors.square().mean(), rate)
        return {"error": errors.abs().mean()}

    def models(self) -> dict[str, Model]:
        # Epsilon travels with the model, so a distant actor explores just as a near one does.
        return {SOLE_POLICY: self._exporter.model(masked=True, epsilon=self._epsilon)}

    def state(self) -> State:
        return State(
            self._weights.arrays() | self._adam.state() | self._replay.state(),
            {
                "hidden": list(self._config.hidden),
                "epsilon": self._epsilon,
                "rng": self._rng.bit_generator.state,
            },
        )

    def restore(self, state: State) -> None:
        if (saved := state.values.get("hidden")) != list(self._config.hidden):
            raise ConfigError(f"algorithm.hidden was {saved} in the checkpoint. Set it back.")
        self._weights.load(state.arrays)
        self._adam.restore(state.arrays)
        self._replay.restore(state.arrays)
        self._epsilon, self._rng.bit_generator.state = state.values["epsilon"], state.values["rng"]

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        if len(models) != 1:
            raise ConfigError("run.start_from holds several policies. Give the folder of one of them.")
        self._exporter.load(*models.values())
