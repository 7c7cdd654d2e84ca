"""`ppo` (Schulman et al. 2017, arXiv:1707.06347), and its forms for several agents, `ippo` and `mappo`."""

import functools

from relayrl_algo_ppo.config import PpoConfig, TeamConfig
from relayrl_core import Context, Learner, Offer, hookimpl

__all__: list[str] = []


def build(config: PpoConfig, context: Context) -> Learner:
    from relayrl_algo_ppo.learner import PpoLearner

    return PpoLearner(config, context)


def build_team(config: TeamConfig, context: Context, *, central: bool) -> Learner:
    from relayrl_algo_ppo.team import TeamLearner

    return TeamLearner(config, context, central=central)


@hookimpl
def relayrl_algorithms() -> list[Offer]:
    return [
        Offer(name="ppo", config=PpoConfig, build=build),
        Offer(name="ippo", config=TeamConfig, build=functools.partial(build_team, central=False)),
        Offer(name="mappo", config=TeamConfig, build=functools.partial(build_team, central=True)),
    ]
