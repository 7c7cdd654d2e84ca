"""One policy's networks, and PPO's update of them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from relayrl_algo_ppo.advantage import Floats, gae
from relayrl_algo_ppo.config import PpoConfig
from relayrl_algo_ppo.rewards import RewardScaler
from relayrl_algo_ppo.rollout import Inputs, Loss, Rollout, split
from relayrl_backend_torch import Adam, Compute, Encoder, Exporter, Mlp, Parameters
from relayrl_core import Batch, Columns, ConfigError, Head, InputError, Model, RelayError, Spaces, State


class PpoPolicy:
    """The critic sees what the policy sees, unless `critic_size` gives it an input of its own."""

    def __init__(
        self,
        config: PpoConfig,
        spaces: Spaces,
        compute: Compute,
        rng: np.random.Generator,
        *,
        agents: Sequence[str] = (),
        critic_size: int | None = None,
    ) -> None:
        self._config, self._rng = config, rng
        self._head = head = Head(spaces.actions)
        encoder = Encoder(spaces.observations, config.network, rng, normalize=config.normalize_observations)
        self._features = encoder.features
        self._inputs: Callable[[Columns], Inputs] = encoder.inputs if encoder.learned else encoder.features
        self._rewards = RewardScaler(config.gamma) if config.normalize_rewards else None
        self._masked = False

        policy = Mlp("policy", encoder.size, head.logits + head.parameters, config.network)
        critic = Mlp("value", critic_size or encoder.size, 1, config.network)
        initial = policy.initial(rng, output_gain=0.01) | critic.initial(rng)
        initial |= encoder.initial(policy.name, rng)
        if not critic_size:
            initial |= encoder.initial(critic.name, rng)
        if head.parameters:
            initial["policy.log_std"] = np.full(head.parameters, config.log_std_init, np.float32)
        self.parameters = parameters = Parameters(initial, compute)
        self._adam = Adam(parameters, eps=1e-5, max_norm=config.max_grad_norm)
        self._exporter = Exporter(spaces, head, encoder, policy, parameters, agents=agents)
        self.loss: Loss
        if compute.tuned:
            from relayrl_algo_ppo.tuned_loss import TunedLoss

            self.loss = TunedLoss(head, policy, critic, parameters, config.vf_coef)
        else:
            from relayrl_algo_ppo.general_loss import GeneralLoss

            learned = encoder if encoder.learned else None
            encoders = learned, None if critic_size else learned
            self.loss = GeneralLoss(head, policy, critic, parameters, config.vf_coef, encoders)

    def update(
        self, batch: Batch, nominal: int, progress: float, critic_inputs: tuple[Floats, Floats] | None = None
    ) -> dict[str, float]:
        """Learns from about `nominal` steps. `critic_inputs` has a row per step, then one per trajectory."""
        config = self._config
        rollout = self.prepare(batch, critic_inputs)
        minibatches = split(len(batch), nominal, config.batch_size)
        rate, rates = config.learning_rate(progress), {}
        if config.value_learning_rate is not None:
            rates["value."] = config.value_learning_rate(progress)
        clip_range, ent_coef = config.clip_range(progress), config.ent_coef(progress)

        steps_before, stopped = self._adam.steps, False
        for epoch in range(config.n_epochs):
            if epoch == 0 or len(minibatches) > 1:
                ordered = rollout.shuffled(self._rng) if len(minibatches) > 1 else rollout
                self.loss.load(ordered.standardized(minibatches) if config.normalize_advantage else ordered)
            measure = config.target_kl is not None or epoch == config.n_epochs - 1
            measured = []
            for rows in minibatches:
                terms = self.loss.differentiate(rows, clip_range, ent_coef, measure)
                if terms is not None:
                    measured.append(terms)
                    if stopped := config.target_kl is not None and _kl(terms[0]) > 1.5 * config.target_kl:
                        break
                self._adam.step(rate, rates)
            if stopped:
                break

        figures = _summarize(np.concatenate(measured, axis=1), rollout, clip_range)
        return figures | {"learning_rate": rate, "gradient_steps": self._adam.steps - steps_before}

    def prepare(self, batch: Batch, critic_inputs: tuple[Floats, Floats] | None = None) -> Rollout:
        """Updates the normalisers, and estimates the advantages."""
        if batch.samples is None or batch.log_probs is None:
            raise InputError(
                "PPO got steps without log-probabilities. It learns only from actors that sample from its "
                "own model, so do not make them deterministic."
            )
        if batch.masks is not None:
            self._head.check_masks(batch.masks)
            self._masked = True
        self._features.update(batch.observations)
        inputs = self._inputs(batch.observations)
        seen, reached = critic_inputs or (inputs, self._inputs(batch.final_observations))
        value = self.loss.values(seen)
        advantages = gae(
            reward=batch.rewards if self._rewards is None else self._rewards(batch),
            value=value,
            next_value=batch.following(value, self.loss.values(reached)),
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
        return Rollout(
            inputs=inputs,
            critic_inputs=seen,
            samples=batch.samples,
            masks=batch.masks,
            log_probs=batch.log_probs,
            advantages=advantages,
            returns=advantages + value,
        )

    def model(self) -> Model:
        return self._exporter.model(masked=self._masked)

    def state(self) -> State:
        arrays = self.parameters.arrays() | self._adam.state() | self._features.state()
        values = {
            **self._exporter.describe(),
            "normalize_rewards": self._rewards is not None,
            "masked": self._masked,
            "rng": self._rng.bit_generator.state,
        }
        return State(arrays | (self._rewards.state() if self._rewards else {}), values)

    def restore(self, state: State) -> None:
        if (saved := state.values["normalize_rewards"]) != self._config.normalize_rewards:
            raise ConfigError(
                f"algorithm.normalize_rewards is {str(not saved).lower()}, but the checkpoint was made with "
                f"{str(saved).lower()}. Set it back, or start afresh."
            )
        self._take_weights(state)
        self._adam.restore(state.arrays)
        if self._rewards is not None:
            self._rewards.restore(state.arrays)
        self._rng.bit_generator.state = state.values["rng"]

    def start_from(self, model: Model, state: State | None) -> None:
        """A bundle has only the policy. A run's state has the critic too, and the scale of its values."""
        if state is None or state.values["normalize_rewards"] != self._config.normalize_rewards:
            self._masked = self._exporter.load(model)
            return
        self._take_weights(state)
        if self._rewards is not None:
            self._rewards.moments.restore(state.arrays)

    def _take_weights(self, state: State) -> None:
        self._exporter.check_fits(state.values)
        self._features.restore(state.arrays)
        self.parameters.load(state.arrays)
        self._masked = state.values["masked"]


def _mean(values: Floats) -> float:
    return float(np.add.reduce(values)) / len(values)  # NumPy's own costs several times as much to call.


def _variance(values: Floats) -> float:
    return _mean(np.square(values - _mean(values)))


def _kl(log_ratio: Floats) -> float:
    """The estimate `r - 1 - log r`, which is unbiased and never negative."""
    return _mean(np.expm1(log_ratio) - log_ratio)


def _summarize(terms: Floats, rollout: Rollout, clip_range: float) -> dict[str, float]:
    log_ratio, surrogate, entropy, error = terms
    variance = _variance(rollout.returns)
    return {
        "policy_loss": -_mean(surrogate),
        "value_loss": _mean(error * error),
        "entropy": _mean(entropy),
        "approx_kl": _kl(log_ratio),
        "clip_fraction": int(np.count_nonzero(np.abs(np.expm1(log_ratio)) > clip_range)) / len(log_ratio),
        "explained_variance": 1 - _variance(rollout.advantages) / variance if variance else 0.0,
    }
