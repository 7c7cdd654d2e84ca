"""The algorithm `bandit`: a contextual bandit, for decisions whose reward depends on that decision alone."""

from relayrl_algo_bandit.config import BanditConfig
from relayrl_core import Context, Learner, Offer, hookimpl

__all__: list[str] = []


def build(config: BanditConfig, context: Context) -> Learner:
    from relayrl_algo_bandit.learner import BanditLearner

    return BanditLearner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="bandit", config=BanditConfig, build=build)]
