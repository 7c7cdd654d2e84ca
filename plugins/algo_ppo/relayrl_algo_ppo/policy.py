"""One policy's networks, and PPO's update of them."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_algo_ppo.advantage import Floats, gae
from relayrl_algo_ppo.config import PpoConfig
from relayrl_algo_ppo.loss import adapted_rate, ppo_loss, rate_for_log_std
from relayrl_algo_ppo.minibatches import epoch, split
from relayrl_core import Batch, ConfigError, Context, Head, InputError, Model, RelayError, Spaces, State
from relayrl_nets import Tensor

_RATE_FACTOR = 1.5


def keys_of(spaces: Spaces) -> list[str]:
    """Of a Dict observation."""
    return list(spaces.observation) if isinstance(spaces.observation, gym.Dict) else []


def make_parts(config: PpoConfig, context: Context, **team: Any) -> nets.Parts:
    # In a team, only some policies may have continuous actions.
    continuous = "spaces" not in team or Head(team["spaces"].actions).parameters
    network = config.network
    if "spaces" in team:  # Likewise, only some may have a privileged key.
        own = keys_of(team["spaces"])
        network = attrs.evolve(network, privileged=tuple(key for key in network.privileged if key in own))
    return nets.Parts(
        context,
        network,
        normalize=config.normalize_observations,
        batch_size=config.batch_size,
        noise_correlation=config.noise_correlation if continuous else 0.0,
        **team,
    )


class PpoPolicy:
    """The critic sees what the policy sees and the privileged keys, unless `critic_size` gives it its own input."""

    def __init__(self, config: PpoConfig, parts: nets.Parts, critic_size: int | None = None) -> None:
        self._config, self.parts = config, parts
        self.policy = parts.policy(output_gain=0.01, log_std=config.log_std_init)
        self.critic = parts.network("value", 1, inputs=critic_size)
        self.adam = parts.optimizer(
            self.policy, self.critic, eps=config.adam_eps, max_norm=config.max_grad_norm
        )
        self.step = parts.gradient_step(self._step)
        self._rewards = nets.RewardScaler(config.gamma) if config.normalize_rewards else None
        self._warmup_left = 0
        self._adapted_rate = config.learning_rate(0.0)
        """With `desired_kl`, the step size."""

    def _step(
        self,
        steps: nets.Steps,
        centre: Tensor,
        spread: Tensor,
        rate: Tensor,
        value_rate: Tensor | None,
        clip_range: Tensor,
        ent_coef: Tensor | None,
        clip_range_vf: Tensor | None = None,
        rate_factor: Tensor | None = None,
    ) -> dict[str, Tensor]:
        config = self._config
        advantages = (steps.advantages - centre) / spread if config.normalize_advantage else steps.advantages
        loss, figures = ppo_loss(
            self.parts.head,
            self.policy,
            self.critic,
            steps,
            advantages,
            clip_range=clip_range,
            vf_coef=config.vf_coef,
            ent_coef=ent_coef,
            clip_range_vf=clip_range_vf,
        )
        if config.target_kl is not None:
            nets.stop_above(figures["approx_kl"], 1.5 * config.target_kl)
        if config.desired_kl is not None and rate_factor is not None:
            figures["rate"] = rate = adapted_rate(rate, figures["approx_kl"], config.desired_kl, rate_factor)
        rates = {} if value_rate is None else {"value.": value_rate}
        if config.std_type == "scalar" and self.parts.head.parameters:
            rates["policy.log_std"] = rate_for_log_std(rate, self.policy.weight("log_std"))
        self.adam.minimize(loss, rate, rates)
        return figures

    def update(
        self,
        batch: Batch,
        nominal: int,
        progress: float,
        critic_inputs: Callable[[Batch], tuple[Floats, Floats]] | None = None,
        steps: int = 0,
    ) -> dict[str, float]:
        """Learns from about `nominal` steps. `critic_inputs` gives a row per step, then one per trajectory."""
        config, before = self._config, self.adam.steps
        rate = self._adapted_rate if config.desired_kl else config.learning_rate(progress)
        value_rate = config.value_learning_rate
        numbers = {
            "rate": rate,
            "value_rate": None if value_rate is None else value_rate(progress),
            "clip_range": config.clip_range(progress),
            # A schedule that only ends at 0 keeps its term, or the last update would be compiled anew.
            "ent_coef": config.ent_coef(progress) if config.ent_coef.start or config.ent_coef.end else None,
        }
        if config.clip_range_vf is not None:
            numbers["clip_range_vf"] = config.clip_range_vf(progress)
        if warming_up := self._warmup_left > 0:
            numbers |= {"rate": 0.0, "value_rate": rate if value_rate is None else value_rate(progress)}
            self._warmup_left -= steps
        spans = split(len(batch), nominal, config.batch_size)
        with self.parts.compute.learning():
            # A new normaliser knows nothing of the units. The first policy hardly depends on its input, so moving
            # the normaliser first still leaves the policy that acted.
            moments = self.parts.encoder.features.moments
            if is_first := moments is not None and not moments.count:
                self.parts.observe(batch)
            elif (extra := self.parts.encoder.privileged) and extra.moments and not extra.moments.count:
                extra.update(batch.observations)  # The run started from a model, which has only its own.
            rollout = self.prepare(batch, critic_inputs(batch) if critic_inputs else None)
            if config.desired_kl and not warming_up:
                figures = self._learn_adapting(batch, rollout, spans, numbers)
                rate = self._adapted_rate
            else:
                figures = self._learn(batch, rollout, spans, numbers)
            # Only now does the normaliser move, so that the update began from the policy that acted.
            self.parts.observe(batch, normalize=not (warming_up or is_first))
            variance = _variance(rollout["returns"])
            return figures | {
                "explained_variance": 1 - _variance(rollout["advantages"]) / variance if variance else 0.0,
                "learning_rate": rate,
                "gradient_steps": self.adam.steps - before,
            }

    def _learn(
        self, batch: Batch, rollout: Mapping[str, Any], spans: list[slice], numbers: Mapping[str, Any]
    ) -> dict[str, float]:
        """Returns the last epoch's figures. With `target_kl`, any epoch may be the last."""
        config, before = self._config, self.adam.steps
        runs = [config.n_epochs] if config.target_kl is None else [1] * config.n_epochs
        for done, epochs in enumerate(runs, 1):
            figures = self.step.run(self._minibatches(batch, rollout, spans, epochs), **numbers)
            if self.adam.steps < before + done * epochs * len(spans):
                break
        return figures

    def _learn_adapting(
        self, batch: Batch, rollout: Mapping[str, Any], spans: list[slice], numbers: Mapping[str, Any]
    ) -> dict[str, float]:
        """As `_learn`, but each gradient step hands its step size on to the next."""
        before, last_epoch = self.adam.steps, list[dict[str, float]]()
        minibatches = self._minibatches(batch, nets.FixedColumns(rollout), spans, self._config.n_epochs)
        for done, minibatch in enumerate(minibatches):
            # The first minibatch meets the policy that acted, so its divergence says nothing.
            own = {"rate": self._adapted_rate, "rate_factor": _RATE_FACTOR if done else 1.0}
            figures = self.step.run([attrs.evolve(minibatch, measured=True)], **{**numbers, **own})
            self._adapted_rate = figures.pop("rate")
            last_epoch = [*last_epoch, figures] if done % len(spans) else [figures]
            if self.adam.steps <= before + done:  # `target_kl` has ended the update.
                break
        return {name: statistics.fmean(each[name] for each in last_epoch) for name in last_epoch[0]}

    def _minibatches(
        self, batch: Batch, rollout: Mapping[str, Any], spans: list[slice], epochs: int
    ) -> Iterator[nets.Minibatch]:
        minibatches: list[nets.Minibatch] = []
        for number in range(1, epochs + 1):
            if len(minibatches) != 1:
                minibatches = epoch(rollout, spans, lambda: self.parts.shuffle(batch))
            yield from (
                minibatches if number < epochs else (attrs.evolve(m, measured=True) for m in minibatches)
            )

    def prepare(self, batch: Batch, critic_inputs: tuple[Floats, Floats] | None = None) -> dict[str, Any]:
        """The rollout's columns, with the advantages estimated."""
        if batch.samples is None or batch.log_probs is None:
            raise InputError(
                "PPO got steps without log-probabilities. It learns only from actors that sample from its "
                "own model, so do not make them deterministic."
            )
        if batch.masks is not None:
            self.parts.head.check_masks(batch.masks)
        inputs, finals = self.parts.sequences(batch)
        seen, reached = critic_inputs or (inputs, finals)
        value = self.critic.predict(seen)[:, 0]
        advantages = gae(
            reward=batch.rewards if self._rewards is None else self._rewards(batch),
            value=value,
            next_value=batch.following(value, self.critic.predict(reached)[:, 0]),
            terminated=batch.at_steps(batch.terminated),
            last=batch.at_steps(np.ones(len(batch.lengths), bool)),
            gamma=self._config.gamma,
            lam=self._config.gae_lambda,
        )
        if not math.isfinite(advantages @ advantages):
            raise RelayError(
                "PPO's value loss is NaN or infinite, so the update was not made. The largest reward is "
                f"{np.abs(batch.rewards).max():g}. Scale the rewards, or lower algorithm.learning_rate."
            )
        return {
            "inputs": inputs,
            "critic_inputs": seen,
            "samples": batch.samples,
            "masks": self.parts.masks(batch.observations, batch.masks),
            "log_probs": batch.log_probs,
            "advantages": advantages,
            "returns": advantages + value,
        }

    def state(self) -> State:
        arrays = self._rewards.state() if self._rewards else {}
        adapted = {"adapted_rate": self._adapted_rate} if self._config.desired_kl else {}
        return self.parts.state(
            arrays, normalize_rewards=self._rewards is not None, warmup_left=self._warmup_left, **adapted
        )

    def restore(self, state: State) -> None:
        wanted = self._config.normalize_rewards
        if (saved := state.values.get("normalize_rewards", wanted)) != wanted:
            raise ConfigError(
                f"algorithm.normalize_rewards is {str(wanted).lower()}, but the checkpoint was made with "
                f"{str(saved).lower()}. Set it back, or start afresh."
            )
        self._warmup_left = self.parts.restore(state, "normalize_rewards").get("warmup_left", 0)
        self._adapted_rate = state.values.get("adapted_rate", self._adapted_rate)
        if self._rewards is not None:
            self._rewards.restore(state.arrays)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        """A bundle has only the policy. A run's state has the critic too, and the scale of its values."""
        state = self.parts.fitting_state(state)
        if state is not None and state.values["normalize_rewards"] != self._config.normalize_rewards:
            state = None
        self.parts.start_from(models, state)
        self._warmup_left = self._config.critic_warmup_steps if state is None else 0
        if state is not None and self._rewards is not None:
            self._rewards.restore_scale(state.arrays)


def _variance(values: Floats) -> float:
    centred = values - np.add.reduce(values) / len(values)  # NumPy's own costs several times as much to call.
    return float(centred @ centred) / len(values)
