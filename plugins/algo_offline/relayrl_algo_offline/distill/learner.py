"""DAgger (Ross et al. 2011, arXiv:1011.0686): cloning a teacher's actions on the states that the student reaches."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import relayrl_nets as nets
from relayrl_algo_offline.distill.buffer import Buffer
from relayrl_algo_offline.distill.config import LONGEST_SEQUENCE, DistillConfig
from relayrl_algo_offline.distill.teacher import Teacher
from relayrl_algo_offline.loss import cloning_loss
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Model, State
from relayrl_nets import Tensor


class DistillLearner:
    max_version_lag, uses_log_probs = None, False

    def __init__(self, config: DistillConfig, context: Context) -> None:
        if config.teacher is None:
            raise ConfigError(
                'distill needs a model to learn from. Set algorithm.teacher, such as "runs/teacher".'
            )
        teacher, config = config.teacher, config.settled(context)
        self._config = config
        self.interval = config.n_steps * context.copies
        self.parts = parts = nets.Parts(
            context, config.network, normalize=config.normalize_observations, batch_size=config.batch_size
        )
        self.teacher = Teacher(teacher, config.teacher_keys, parts.spaces)
        # SAC and TD3 can start only from means that pass through tanh.
        bounded = bool(parts.head.parameters) and parts.head.bounded
        self.policy = parts.policy(output_gain=0.01, log_std=-1.0, bounded=bounded)
        self.adam = parts.optimizer(self.policy, max_norm=10.0)
        self.step = parts.gradient_step(self._descend)
        self.buffer = Buffer(parts, config.buffer_size)

    def _descend(self, steps: nets.Steps, rate: Tensor) -> dict[str, Tensor]:
        loss = cloning_loss(self.parts.head, self.policy, steps)
        self.adam.minimize(loss, rate)
        return {"loss": loss}

    def _draw(self) -> dict[str, Any]:
        """A minibatch. With `memory` it is sequences, each of which starts from the carry that the actor had."""
        buffer, parts, size = self.buffer, self.parts, self._config.batch_size
        length = LONGEST_SEQUENCE if parts.encoder.memory else 1
        firsts = parts.rng.integers(len(buffer), size=math.ceil(size / length))
        rows = (firsts[:, None] + np.arange(length)).ravel()[:size] % len(buffer)
        observations, carries = buffer.observations(rows), buffer["carries"].take(rows, 0)
        inputs = parts.inputs(observations, parts.encoder.windows(observations, carries))
        if parts.encoder.memory:
            inputs = parts.from_scratch(
                inputs, buffer["starts"][rows] | (np.arange(size) % length == 0), carries
            )
        return {
            "observations": inputs,
            "actions": buffer["labels"].take(rows, 0),
            "masks": buffer["masks"][rows] if parts.masked else None,
        }

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        if not (batch := batches.get(SOLE_POLICY)):
            return None
        self.buffer.add(batch, self.teacher.label(batch))
        self.parts.observe(batch)
        rate = self._config.learning_rate(progress)
        count = math.ceil(len(batch) * self._config.n_epochs / self._config.batch_size)
        figures = self.step.run((self._draw() for _ in range(count)), rate=rate)
        return figures | {"learning_rate": rate, "gradient_steps": self.adam.steps}

    def models(self) -> dict[str, Model]:
        return self.parts.models()

    def state(self) -> State:
        kept = self.buffer.state()
        return self.parts.state(kept.arrays, **kept.values, distilled=True)

    def restore(self, state: State) -> None:
        self.parts.restore(state, "distilled", "replay")
        self.buffer.restore(state)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        self.parts.start_from(models, None)  # There are no critics, so the model holds every weight.
