"""The algorithms `bc` and `iql`, which learn from `[data]` and need no environment, and `distill`."""

from relayrl_algo_offline.config import BcConfig, IqlConfig
from relayrl_algo_offline.distill.config import DistillConfig
from relayrl_core import Context, Learner, Offer, hookimpl

__all__: list[str] = []


def build(config: BcConfig, context: Context) -> Learner:
    from relayrl_algo_offline.learners import BcLearner, IqlLearner

    return IqlLearner(config, context) if isinstance(config, IqlConfig) else BcLearner(config, context)


def build_distill(config: DistillConfig, context: Context) -> Learner:
    from relayrl_algo_offline.distill.learner import DistillLearner

    return DistillLearner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [
        Offer(name="bc", config=BcConfig, build=build),
        Offer(name="iql", config=IqlConfig, build=build),
        Offer(name="distill", config=DistillConfig, build=build_distill),
    ]
