"""`relayrl sweep`: one config over several seeds, or a search for its best settings."""

from relayrl_core import Command, Context, Offer, hookimpl
from relayrl_sweep.config import SweepConfig

__all__: list[str] = []


def build(config: SweepConfig, context: Context) -> Command:
    from relayrl_sweep.sweep import Sweep

    return Sweep(config)


@hookimpl
def relayrl_commands() -> list[Offer]:
    return [Offer(name="sweep", config=SweepConfig, build=build)]
