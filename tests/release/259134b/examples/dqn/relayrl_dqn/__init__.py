"""The algorithm `dqn`: learn each action's value from a replay, and mostly take the highest."""

from collections.abc import Mapping

import attrs

import relayrl_nets as nets
from relayrl_core import (
    SOLE_POLICY,
    Batch,
    ConfigError,
    Context,
    Model,
    Offer,
    Schedule,
    State,
    hookimpl,
    setting,
    within,
)


@attrs.frozen(kw_only=True)
class DqnConfig:
    learning_rate: Schedule = setting(Schedule.constant(1e-3), "Adam's step size.", within(0))
    buffer_size: int = setting(100_000, "How many observations the replay holds.", within(2))
    learning_starts: int = setting(1000, "Steps of uniform actions before the first update.", within(1))
    batch_size: int = setting(64, "Steps in a minibatch.", within(1))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    train_freq: int = setting(32, "Steps of each environment copy between updates.", within(1))
    gradient_steps: int = setting(64, "Minibatches in an update, all against the same targets.", within(1))
    exploration_fraction: float = setting(0.2, "The share of the run for epsilon's fall.", within(1e-6, 1))
    exploration_final_eps: float = setting(0.04, "The share of uniform actions after that.", within(0, 1))
    hidden: tuple[int, ...] = setting((64, 64), "The width of each hidden layer.", within(1, 16384))


class DqnLearner:
    max_version_lag = None  # A step from any model will do.

    def __init__(self, config: DqnConfig, context: Context) -> None:
        self.interval, self.config, self.epsilon = config.train_freq * context.copies, config, 1.0
        self.parts = parts = nets.Parts(
            context, nets.NetworkConfig(hidden=config.hidden, activation="relu"), "greedy"
        )
        if len(parts.head.choices) > 1:
            raise ConfigError(f"dqn makes one choice, but env has {parts.spaces.action}. Make it a Discrete.")
        self.q = parts.policy("q", scheme="uniform")
        self.adam = parts.optimizer(self.q, max_norm=10)
        self.targets, self.replay = parts.targets(self.adam), parts.replay(config.buffer_size)
        self.step, self.start_from = parts.gradient_step(self.descend), parts.start_from

    def descend(self, steps: "nets.Steps", rate: "nets.Tensor") -> dict[str, "nets.Tensor"]:
        # One network chooses the next action and the other values it, which curbs overestimation.
        best = nets.masked(self.q(steps.next_observations), steps.next_masks).argmax(1, keepdim=True)
        future = self.targets.of(self.q)(steps.next_observations).gather(1, best)[:, 0]
        # A truncated or cut trajectory still had a future, so only termination drops its value.
        target = steps.rewards + self.config.gamma * future.masked_fill(steps.terminated, 0)
        error = self.q(steps.observations).gather(1, steps.actions.long())[:, 0] - target
        self.adam.minimize(0.5 * error.square().mean(), rate)
        return {"td_error": error.abs().mean()}

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> dict[str, float] | None:
        config, parts = self.config, self.parts
        parts.observe(batches[SOLE_POLICY])
        if len(self.replay) < min(config.learning_starts, config.buffer_size // 2):
            return None
        self.targets.follow()
        drawn = (self.replay.sample(config.batch_size, parts.rng) for _ in range(config.gradient_steps))
        figures = self.step.run(map(parts.columns, drawn), rate=config.learning_rate(progress))
        self.epsilon = Schedule(1.0, config.exploration_final_eps)(progress / config.exploration_fraction)
        return figures | {"epsilon": self.epsilon}

    def models(self) -> dict[str, Model]:
        return self.parts.models(epsilon=self.epsilon)  # So a distant actor explores as a near one does.

    def state(self) -> State:
        return self.parts.state(epsilon=self.epsilon)

    def restore(self, state: State) -> None:
        self.epsilon = self.parts.restore(state, "epsilon")["epsilon"]


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="dqn", config=DqnConfig, build=DqnLearner)]
