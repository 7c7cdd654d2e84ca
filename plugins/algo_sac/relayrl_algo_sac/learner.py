"""SAC as a `Learner`: its gradient step, on the toolkit's replay."""

from collections.abc import Mapping
from typing import Any

import attrs

import relayrl_nets as nets
from relayrl_algo_sac.config import SacConfig
from relayrl_algo_sac.loss import Pair, actor_loss, critic_loss, temperature_loss, with_statistics
from relayrl_algo_sac.networks import Critics, Networks
from relayrl_algo_sac.rust_bundle import fit_converted
from relayrl_core import Batch, ConfigError, Context, Head, Model, State
from relayrl_nets import Tensor


class SacLearner(nets.OffPolicy):
    def __init__(self, config: SacConfig, context: Context) -> None:
        if len((head := Head(context.spaces.actions)).choices) > 1:
            raise ConfigError(
                f"The action space {head.actions.space} has {len(head.choices)} discrete choices, but sac takes "
                'at most one. Wrap the environment to merge them into one Discrete, or use "ppo".'
            )
        self.config = config = config.settled(context)
        parts = nets.Parts(
            context,
            config.network,
            "squashed",
            normalize=config.normalize_observations,
            batch_size=config.batch_size,
            noise_correlation=config.noise_correlation,
        )
        self.networks = Networks(config, parts)
        super().__init__(
            config,
            context,
            parts,
            self._descend,
            self._schedule,
            noises=("next_noise", "noise"),
            warmup_steps=config.critic_warmup_steps or None,
            random_correlation=config.random_correlation,
        )

    def _schedule(self, number: int, progress: float) -> dict[str, Any]:
        config, entropy = self.config, self.config.target_entropy
        return {
            "target_entropy": -float(self.parts.head.parameters) if entropy == "auto" else entropy(progress),
            "ent_coef": None if isinstance(config.ent_coef, str) else config.ent_coef(progress),
            "clipped": self.terminates if config.clipped_double_q == "auto" else config.clipped_double_q,
            "follow": number % config.target_update_interval == 0,
            "improve": number % config.policy_delay == 0 and not self.warming_up,
            "anchor": self.anchor,
        }

    def _descend(
        self,
        steps: nets.Steps,
        rate: Tensor,
        target_entropy: Tensor,
        ent_coef: Tensor | None,
        follow: bool,
        clipped: bool = True,
        improve: bool = True,
        anchor: Tensor | None = None,
    ) -> dict[str, Tensor]:
        config, head, networks = self.config, self.parts.head, self.networks
        learned = networks.temperatures().detach().exp()
        temperatures = Pair(*learned) if ent_coef is None else Pair(ent_coef, ent_coef)

        critics = attrs.evolve(networks.critics, clipped=clipped)
        targets = attrs.evolve(networks.target_critics, clipped=clipped)
        if config.batch_norm:
            critics, targets = with_statistics(head, networks.actor, steps, critics, targets)
        loss, errors = critic_loss(head, networks.actor, critics, targets, steps, config.gamma, temperatures)
        figures = {"critic_loss": loss}
        # Batch statistics hold only until the critics move, so with them the actor goes first.
        if not config.batch_norm:
            networks.critic_adam.minimize(loss, rate)
        if improve:
            tuned_to = target_entropy if ent_coef is None else None
            figures |= self._improve(steps, critics.held(), rate, temperatures, tuned_to, anchor)
        if config.batch_norm:
            networks.critic_adam.minimize(loss, rate)
        if follow:
            networks.targets.follow(config.tau)
        if config.prioritized:
            figures["errors"] = sum(error.abs() for error in errors) / len(errors)
        return figures

    def _improve(
        self,
        steps: nets.Steps,
        critics: Critics,
        rate: Tensor,
        temperatures: Pair,
        target_entropy: Tensor | None,
        anchor: Tensor | None,
    ) -> dict[str, Tensor]:
        """Moves the actor, and with a `target_entropy` the temperatures too."""
        config, head, networks = self.config, self.parts.head, self.networks
        log_temperatures = Pair(*networks.temperatures())
        loss, entropies = actor_loss(head, networks.actor, critics, steps, temperatures, anchor)
        networks.actor_adam.minimize(loss, rate)
        figures = {"actor_loss": loss}
        if target_entropy is not None:
            loss = temperature_loss(
                head, log_temperatures, entropies, steps.masks, config.target_choice_entropy, target_entropy
            )
            networks.temperature_adam.minimize(loss, rate)
        if head.parameters:
            figures |= {"entropy": entropies.parameters, "ent_coef": temperatures.parameters}
        if head.logits:
            figures |= {"choice_entropy": entropies.choice, "choice_ent_coef": temperatures.choice}
        return figures

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        if (figures := super().learn(batches, steps, progress)) is None:
            return None
        if not isinstance(schedule := self.config.ent_coef, str):
            # As it was given, and not rounded to float32.
            figures |= {name: schedule(progress) for name in figures if name.endswith("ent_coef")}
        return figures

    def state(self) -> State:
        state = super().state()
        return attrs.evolve(state, values={**state.values, "batch_norm": self.config.batch_norm})

    def restore(self, state: State) -> None:
        nets.check_setting(
            "algorithm.batch_norm", self.config.batch_norm, state.values.get("batch_norm", False)
        )
        super().restore(state)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        if state is not None:
            nets.check_setting(
                "algorithm.batch_norm", self.config.batch_norm, state.values.get("batch_norm", False)
            )
        parts = self.parts
        fitted = {
            n: fit_converted(m, parts.spaces, parts.head, parts.encoder.features) for n, m in models.items()
        }
        super().start_from(fitted, state)
