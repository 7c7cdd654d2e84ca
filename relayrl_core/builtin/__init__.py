"""The parts that the core offers, through the same hooks as any plugin."""

from relayrl_core.builtin import gymnasium_provider
from relayrl_core.builtin.process_launcher import ProcessConfig, ProcessLauncher
from relayrl_core.outputs.memory import MemoryConfig, MemorySink
from relayrl_core.plugins.hookspecs import hookimpl
from relayrl_core.plugins.offer import Offer


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer("gymnasium", gymnasium_provider.GymnasiumConfig, gymnasium_provider.build)]


@hookimpl
def relayrl_sinks() -> list[Offer]:
    return [Offer("memory", MemoryConfig, lambda config, _: MemorySink(config))]


@hookimpl
def relayrl_launchers() -> list[Offer]:
    return [Offer("process", ProcessConfig, lambda *_: ProcessLauncher())]
