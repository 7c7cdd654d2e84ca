"""DQN as a `Learner`: its gradient step and its exploration, on the toolkit's replay."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

import relayrl_nets as nets
from relayrl_algo_dqn.config import DqnConfig
from relayrl_algo_dqn.loss import q_loss
from relayrl_core import ConfigError, Context, Head, Model, Schedule, State
from relayrl_nets import Tensor


class DqnLearner(nets.OffPolicy):
    def __init__(self, config: DqnConfig, context: Context) -> None:
        if (head := Head(context.spaces.actions)).parameters or len(head.choices) != 1:
            other = '"sac" or "ppo"' if head.bounded and len(head.choices) <= 1 else '"ppo"'
            if head.bounded and not head.choices:
                other = f'"td3", {other}'
            raise ConfigError(
                f"dqn makes one discrete choice, but the action space is {head.actions.space}. Use {other}."
            )
        config = config.settled(context)
        self.config, self._has_end = config, context.steps is not None
        self._epsilon_at_start = 1.0
        """The share of uniform actions of the model that the run started from."""
        parts = nets.Parts(
            context,
            config.network,
            "greedy",
            normalize=config.normalize_observations,
            batch_size=config.batch_size,
        )
        if config.dueling and parts.encoder.candidates:
            raise ConfigError("algorithm.dueling cannot be used with candidates. Set it to false.")
        count, options = config.n_quantiles or 1, np.eye(head.logits)
        # Actors need only each option's mean, and that is linear in the outputs.
        if config.dueling:
            options = np.vstack([np.ones(head.logits), options - 1 / head.logits])
        readout = options.repeat(count, 0) / count if config.dueling or count > 1 else None
        self.q = parts.policy("q", scheme="uniform", readout=readout)
        self.levels = parts.constant((np.arange(count) + 0.5) / count)
        self.adam = parts.optimizer(self.q, eps=config.adam_eps, max_norm=config.max_grad_norm)
        self.targets = parts.targets(self.adam)
        # A network that is a few steps past a move of its targets acts badly, so actors get it only after an update.
        super().__init__(
            config, context, parts, self._descend, self._follow, epsilon=self._exploration, whole_updates=True
        )

    def _follow(self, number: int, progress: float) -> dict[str, Any]:
        """The targets move by the count of environment steps, so only before an update's first gradient step."""
        config = self.config
        update, within = divmod(number - 1, self.update_steps)
        before, now = (
            (config.learning_starts + n * self.interval) // config.target_update_interval
            for n in (update, update + 1)
        )
        return {"tau": None if within or now == before else 1 - (1 - config.tau) ** (now - before)}

    def _descend(self, steps: nets.Steps, rate: Tensor, tau: Tensor | None) -> dict[str, Tensor]:
        if tau is not None:
            self.targets.follow(tau)
        loss, errors = q_loss(self.config, self.q, self.targets.of(self.q), steps, self.levels())
        self.adam.minimize(loss, rate)
        return {"loss": loss} | ({"errors": errors.abs()} if self.config.prioritized else {})

    def _exploration(self, progress: float) -> float:
        config = self.config
        done, whole = (
            (progress, config.exploration_fraction)
            if self._has_end
            else (self.seen, config.exploration_steps)
        )
        first = min(config.exploration_initial_eps, self._epsilon_at_start)
        return Schedule(first, config.exploration_final_eps)(done / whole if whole else 1)

    def state(self) -> State:
        state = super().state()
        return attrs.evolve(state, values={**state.values, "epsilon_at_start": self._epsilon_at_start})

    def restore(self, state: State) -> None:
        super().restore(state)
        self._epsilon_at_start = state.values.get("epsilon_at_start", 1.0)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        super().start_from(models, state)
        meaning = next(iter(models.values())).metadata.meaning
        self._epsilon_at_start = meaning.epsilon if meaning else 0.0
