"""The algorithm `dqn`: learn each action's value from a replay, and mostly take the highest."""

import attrs

from relayrl_core import Context, Learner, Offer, Schedule, hookimpl, setting, within


@attrs.frozen(kw_only=True)
class DqnConfig:
    learning_rate: Schedule = setting(Schedule.constant(1e-3), "Adam's step size.", within(0))
    buffer_size: int = setting(100_000, "How many steps the replay holds.", within(1))
    learning_starts: int = setting(1000, "Steps of uniform actions before the first update.", within(0))
    batch_size: int = setting(64, "Steps in a minibatch.", within(1))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    train_freq: int = setting(32, "Steps of each environment copy between updates.", within(1))
    gradient_steps: int = setting(64, "Minibatches in an update, all against the same targets.", within(1))
    exploration_fraction: float = setting(
        0.2, "The share of the run over which epsilon falls from 1.", within(high=1, above=0)
    )
    exploration_final_eps: float = setting(0.04, "The share of uniform actions after that.", within(0, 1))
    hidden: tuple[int, ...] = setting((64, 64), "The width of each hidden layer.", within(1, 16384))


def build(config: DqnConfig, context: Context) -> Learner:
    from relayrl_dqn.learner import DqnLearner

    return DqnLearner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="dqn", config=DqnConfig, build=build)]
