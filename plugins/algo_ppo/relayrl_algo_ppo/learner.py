"""PPO for one agent."""

from collections.abc import Mapping

from relayrl_algo_ppo.config import PpoConfig
from relayrl_algo_ppo.policy import PpoPolicy, make_parts
from relayrl_core import SOLE_POLICY, Batch, Context, Model, State


class PpoLearner:
    def __init__(self, config: PpoConfig, context: Context) -> None:
        config = config.settled(context)
        self.interval = config.n_steps * context.copies
        self.max_version_lag = config.max_version_lag
        self.policy = PpoPolicy(config, make_parts(config, context))

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        batch = batches.get(SOLE_POLICY)
        return self.policy.update(batch, self.interval, progress, steps=steps) if batch else None

    def models(self) -> dict[str, Model]:
        return self.policy.parts.models()

    def state(self) -> State:
        return self.policy.state()

    def restore(self, state: State) -> None:
        self.policy.restore(state)

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        self.policy.start_from(models, state)
