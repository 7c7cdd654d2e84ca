"""The algorithm `td3`: twin delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477)."""

from relayrl_algo_td3.config import Td3Config
from relayrl_core import Context, Learner, Offer, hookimpl

__all__: list[str] = []


def build(config: Td3Config, context: Context) -> Learner:
    from relayrl_algo_td3.learner import Td3Learner

    return Td3Learner(config, context)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [Offer(name="td3", config=Td3Config, build=build)]
