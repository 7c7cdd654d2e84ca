"""The algorithm `dqn`: deep Q-learning (Mnih et al. 2015), and its usual refinements."""

from relayrl_algo_dqn.config import DqnConfig
from relayrl_core import Context, Learner, Offer, hookimpl

__all__: list[str] = []


def build(config: DqnConfig, context: Context) -> Learner:
    from relayrl_algo_dqn.learner import DqnLearner

    return DqnLearner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="dqn", config=DqnConfig, build=build)]
