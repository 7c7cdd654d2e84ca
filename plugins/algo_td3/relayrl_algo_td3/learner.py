"""TD3 as a `Learner`: its gradient step, on the toolkit's replay."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import relayrl_nets as nets
from relayrl_algo_td3.config import Td3Config
from relayrl_algo_td3.loss import Networks, actor_loss, critic_loss
from relayrl_core import ConfigError, Context, Head, Model, State
from relayrl_nets import Tensor


class Td3Learner(nets.OffPolicy):
    def __init__(self, config: Td3Config, context: Context) -> None:
        if (head := Head(context.spaces.actions)).choices:
            other = '"sac" or "ppo"' if head.bounded and len(head.choices) == 1 else '"ppo"'
            raise ConfigError(
                f"td3 takes only continuous actions, but the action space is {head.actions.space}. Use {other}."
            )
        self.config = config = config.settled(context)
        parts = nets.Parts(
            context,
            config.network,
            normalize=config.normalize_observations,
            batch_size=config.batch_size,
            noise_correlation=config.noise_correlation,
        )
        actor = parts.policy("actor", scheme="uniform", bounded=True)
        inputs = parts.encoder.size + head.parameters
        critics = [
            parts.network(f"critic{n + 1}", 1, inputs=inputs, scheme="uniform")
            for n in range(config.n_critics)
        ]
        encoder = parts.network("critics", None)
        self.actor_adam = parts.optimizer(actor, name="adam.actor")
        self.critic_adam = parts.optimizer(*critics, encoder, name="adam.critics")
        self.copies = of_actor, of_critics = parts.targets(self.actor_adam), parts.targets(self.critic_adam)
        self.networks = Networks(actor, encoder, critics)
        self.targets = Networks(of_actor.of(actor), of_critics.of(encoder), [*map(of_critics.of, critics)])
        self._set_noise()
        super().__init__(
            config,
            context,
            parts,
            self._descend,
            self._delay,
            noises=("noise",),
            warmup_steps=config.critic_warmup_steps or None,
            random_correlation=config.random_correlation,
        )

    def _set_noise(self) -> None:
        """The actors' spread is a weight of the model that no loss moves."""
        weights, name = self.networks.actor.parameters, "actor.log_std"
        spread = np.full_like(weights.arrays()[name], math.log(max(self.config.noise_std, 1e-9)))
        weights.load({name: spread}, name)

    def _delay(self, number: int, progress: float) -> dict[str, Any]:
        due = number % self.config.policy_delay == 0
        return {"follow": due, "improve": due and not self.warming_up, "anchor": self.anchor}

    def _descend(
        self, steps: nets.Steps, rate: Tensor, follow: bool, improve: bool, anchor: Tensor | None
    ) -> dict[str, Tensor]:
        loss, errors = critic_loss(self.config, self.networks, self.targets, steps)
        self.critic_adam.minimize(loss, rate)
        figures = {"critic_loss": loss}
        if improve:
            figures["actor_loss"] = actor_loss(self.networks, steps, anchor)
            self.actor_adam.minimize(figures["actor_loss"], rate)
        for targets in self.copies if follow else ():
            targets.follow(self.config.tau)
        if self.config.prioritized:
            figures["errors"] = sum(error.abs() for error in errors) / len(errors)
        return figures

    def restore(self, state: State) -> None:
        super().restore(state)
        self._set_noise()

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        super().start_from(models, state)
        if self.networks.actor.bounded_from is None:
            raise ConfigError(
                "run.start_from has actions that do not pass through tanh, as td3's do. Give a model of td3 or bc."
            )
        self._set_noise()
