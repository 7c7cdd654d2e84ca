"""The environment provider `pettingzoo`, for PettingZoo's parallel and turn-based environments."""

from relayrl_core import Context, Environment, Offer, hookimpl
from relayrl_env_pettingzoo.config import PettingZooConfig

__all__: list[str] = []


def build(config: PettingZooConfig, context: Context) -> Environment:
    from relayrl_env_pettingzoo.making import open_copies

    return open_copies(config, context)


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer(name="pettingzoo", config=PettingZooConfig, build=build)]
