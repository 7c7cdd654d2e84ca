"""SAC as a `Learner`: its gradient step, when it takes one, and what it saves."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import relayrl_nets as nets
from relayrl_algo_sac.config import SacConfig
from relayrl_algo_sac.loss import Pair, actor_loss, critic_loss, temperature_loss
from relayrl_algo_sac.networks import Networks
from relayrl_algo_sac.rust_bundle import fit_converted
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Head, Model, State
from relayrl_nets import Tensor


class SacLearner:
    max_version_lag = None

    def __init__(self, config: SacConfig, context: Context) -> None:
        _check(config, context, Head(context.spaces.actions, "squashed"))
        self.interval = config.train_freq * context.copies
        self._config = config
        self.parts = parts = nets.Parts(
            context, config.network, "squashed", normalize=config.normalize_observations
        )
        self.replay = parts.replay(config.buffer_size, config.priority_alpha if config.prioritized else None)
        self.networks = Networks(config, parts)
        self.step = parts.gradient_step(self._step)
        self._seen = 0
        self._owed = 0
        """Gradient steps, times `interval`."""
        self._exploring = config.learning_starts > 0
        self._unread = config.replay_from
        """Read at first use, since a checkpoint may hold these steps, and a bundle its own normaliser."""

    def _step(
        self, steps: nets.Steps, rate: Tensor, ent_coef: Tensor | None, follow: bool
    ) -> dict[str, Tensor]:
        config, head, networks = self._config, self.parts.head, self.networks
        actor, critics = networks.actor, networks.critics
        learned = networks.temperatures().detach().exp()
        temperatures = Pair(*learned) if ent_coef is None else Pair(ent_coef, ent_coef)

        loss, errors = critic_loss(
            head, actor, critics, networks.target_critics, steps, config.gamma, temperatures
        )
        networks.critic_adam.minimize(loss, rate)
        figures = {"critic_loss": loss}

        log_temperatures = Pair(*networks.temperatures())
        figures["actor_loss"], entropies = actor_loss(head, actor, critics, steps, temperatures)
        networks.actor_adam.minimize(figures["actor_loss"], rate)
        if ent_coef is None:
            target = -head.parameters if config.target_entropy == "auto" else config.target_entropy
            loss = temperature_loss(
                head, log_temperatures, entropies, steps.masks, config.target_choice_entropy, target
            )
            networks.temperature_adam.minimize(loss, rate)
        if follow:
            networks.targets.follow(config.tau)

        if head.parameters:
            figures |= {"entropy": entropies.parameters, "ent_coef": temperatures.parameters}
        if head.logits:
            figures |= {"choice_entropy": entropies.choice, "choice_ent_coef": temperatures.choice}
        if config.prioritized:
            figures["errors"] = sum(error.abs() for error in errors) / len(errors)
        return figures

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        self._fill()
        config, before = self._config, (self._exploring, self.parts.masked)
        counted = max(self._seen, config.learning_starts)
        if (batch := batches.get(SOLE_POLICY)) is not None:
            self._store(batch.learnable())
        share = self.interval if config.gradient_steps == -1 else config.gradient_steps
        self._owed += max(self._seen - counted, 0) * share
        figures: dict[str, float] = {}
        while self._owed >= self.interval and len(self.replay):
            # Each draw by priority must see the errors of the one before.
            count = 1 if config.prioritized else self._owed // self.interval
            self._owed -= count * self.interval
            figures = self._update(count, progress)
        if not figures and before == (self._exploring, self.parts.masked):
            return None
        return figures | {"replay_steps": len(self.replay)}

    def _update(self, count: int, progress: float) -> dict[str, float]:
        """Takes `count` gradient steps, and returns the last one's figures."""
        config, parts, adam = self._config, self.parts, self.networks.critic_adam
        slots, first = list[Any](), adam.steps + 1

        def minibatches() -> Iterator[nets.Minibatch]:
            for number in range(first, first + count):
                drawn = self.replay.sample(config.batch_size, parts.rng, config.priority_beta(progress))
                slots[:] = [drawn.slots]
                draws = parts.rng.standard_normal((2, config.batch_size, parts.head.parameters), np.float32)
                noise: Any = draws if draws.size else (None, None)
                columns = parts.columns(drawn) | {"next_noise": noise[0], "noise": noise[1]}
                follow = number % config.target_update_interval == 0
                yield nets.Minibatch(columns, None, {"follow": follow}, number == first + count - 1)

        rate = config.learning_rate(progress)
        ent_coef = None if isinstance(config.ent_coef, str) else config.ent_coef(progress)
        figures = self.step.run(minibatches(), rate=rate, ent_coef=ent_coef)
        if config.prioritized:
            self.replay.reprioritize(slots[0], figures.pop("errors"))
        if ent_coef is not None:
            # As it was given, and not rounded to float32.
            figures |= {name: ent_coef for name in figures if name.endswith("ent_coef")}
        return figures | {"learning_rate": rate, "gradient_steps": adam.steps}

    def _store(self, batch: Batch) -> None:
        if len(batch):
            self.parts.observe(batch)
            self._seen += len(batch)
            self._exploring &= self._seen < self._config.learning_starts

    def _fill(self) -> None:
        if self._unread is not None:
            for batch in nets.read_batches(self._unread, self.parts.spaces, self.parts.head):
                self._store(batch)
            self._unread = None

    def models(self) -> dict[str, Model]:
        self._fill()
        return self.parts.models(epsilon=float(self._exploring))

    def state(self) -> State:
        self._fill()
        return self.parts.state(seen=self._seen, owed=self._owed, exploring=self._exploring)

    def restore(self, state: State) -> None:
        values = self.parts.restore(state, "seen", "owed", "exploring")
        self._seen, self._owed, self._exploring = values["seen"], values["owed"], values["exploring"]
        self._unread = None

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        parts = self.parts
        fitted = {
            n: fit_converted(m, parts.spaces, parts.head, parts.encoder.features) for n, m in models.items()
        }
        parts.start_from(fitted, state)
        self._exploring = False


def _check(config: SacConfig, context: Context, head: Head) -> None:
    if len(head.choices) > 1:
        raise ConfigError(
            f"The action space {head.actions.space} has {len(head.choices)} discrete choices, but sac takes "
            'at most one. Wrap the environment to merge them into one Discrete, or use "ppo".'
        )
    if config.buffer_size < 2 * context.copies:
        raise ConfigError(
            f"algorithm.buffer_size is {config.buffer_size}, but one step of {context.copies} copies "
            f"has {2 * context.copies} observations. Raise it."
        )
