"""PPO for one agent."""

from collections.abc import Mapping

import numpy as np

from relayrl_algo_ppo.config import PpoConfig
from relayrl_algo_ppo.policy import PpoPolicy
from relayrl_backend_torch import Compute
from relayrl_core import SOLE_POLICY, Batch, ConfigError, Context, Model, State

_STATE_KEYS = {"network", "spaces", "normalize_rewards", "masked", "rng"}


class PpoLearner:
    def __init__(self, config: PpoConfig, context: Context) -> None:
        self.interval = config.n_steps * context.copies
        self.max_version_lag = config.max_version_lag
        self._compute = Compute(context, config.network)
        # A child of the seed, so that these draws are unrelated to those of an actor with the same seed.
        (rng,) = np.random.default_rng(context.seed).spawn(1)
        with self._compute.learning():
            self.policy = PpoPolicy(config, context.spaces, self._compute, rng)

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        batch = batches.get(SOLE_POLICY)
        if batch is None or not len(batch):
            return None
        with self._compute.learning():
            return self.policy.update(batch, self.interval, progress)

    def models(self) -> dict[str, Model]:
        return {SOLE_POLICY: self.policy.model()}

    def state(self) -> State:
        return self.policy.state()

    def restore(self, state: State) -> None:
        if not state.values.keys() >= _STATE_KEYS:
            raise ConfigError(
                'algorithm.name is "ppo", but the checkpoint is not PPO\'s. Set it back, or start afresh.'
            )
        self.policy.restore(state)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        if len(models) != 1:
            raise ConfigError(
                f"run.start_from holds the policies {', '.join(models)}, but ppo trains one. "
                "Give the folder of one of them."
            )
        self.policy.start_from(next(iter(models.values())), state)
