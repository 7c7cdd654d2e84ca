"""The environment provider `envpool`, for EnvPool's native environments."""

from relayrl_core import Context, Environment, Offer, hookimpl
from relayrl_env_envpool.config import EnvPoolConfig

__all__: list[str] = []


def build(config: EnvPoolConfig, context: Context) -> Environment:
    from relayrl_env_envpool.pool import Pool

    return Pool(config, context.copies)


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer(name="envpool", config=EnvPoolConfig, build=build)]
