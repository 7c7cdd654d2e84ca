"""The parts that the core offers, through the same hooks as any plugin."""

import attrs

from relayrl_core.builtin import gymnasium_provider
from relayrl_core.outputs.memory import MemoryConfig, MemorySink
from relayrl_core.plugins.hookspecs import hookimpl
from relayrl_core.plugins.offer import Offer
from relayrl_core.processes.children import Children


@attrs.frozen
class ProcessLauncher:
    """Runs collectors as child processes on this machine. It has no settings, and so is its own config."""

    def launch(self, job: bytes, count: int) -> Children:
        return Children("relayrl_core.acting.collect:run_collector", [job] * count, "collector")


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer("gymnasium", gymnasium_provider.GymnasiumConfig, gymnasium_provider.build)]


@hookimpl
def relayrl_sinks() -> list[Offer]:
    return [Offer("memory", MemoryConfig, lambda config, _: MemorySink(config))]


@hookimpl
def relayrl_launchers() -> list[Offer]:
    return [Offer("process", ProcessLauncher, lambda launcher, _: launcher)]
