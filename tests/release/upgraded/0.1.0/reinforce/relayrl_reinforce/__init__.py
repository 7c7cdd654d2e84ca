"""The algorithm `reinforce`: move towards the actions that were followed by more reward."""

import attrs

from relayrl_core import Context, Learner, Offer, Schedule, hookimpl, setting, within


@attrs.frozen(kw_only=True)
class ReinforceConfig:
    n_steps: int = setting(256, "Steps of each environment copy between updates.", within(1))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    learning_rate: Schedule = setting(Schedule.constant(0.01), "Adam's step size.", within(0))
    hidden: tuple[int, ...] = setting((32,), "The width of each hidden layer.", within(1, 16384))


def build(config: ReinforceConfig, context: Context) -> Learner:
    # Every plugin is loaded at start-up, so torch waits until this one is chosen.
    from relayrl_reinforce.learner import ReinforceLearner

    return ReinforceLearner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="reinforce", config=ReinforceConfig, build=build)]
