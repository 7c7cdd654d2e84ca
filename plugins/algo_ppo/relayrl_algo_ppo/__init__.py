"""The algorithm `ppo`: proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

from relayrl_algo_ppo.config import PpoConfig
from relayrl_core import Context, Learner, Offer, hookimpl

__all__ = ["PpoConfig"]


def build(config: PpoConfig, context: Context) -> Learner:
    from relayrl_algo_ppo.learner import PpoLearner

    return PpoLearner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="ppo", config=PpoConfig, build=build)]
