"""The parts that the core offers, through the same hooks as any plugin."""

from relayrl_core.builtin import gymnasium_provider
from relayrl_core.builtin.process_launcher import ProcessConfig, ProcessLauncher
from relayrl_core.hookspecs import hookimpl
from relayrl_core.interfaces.offer import Offer
from relayrl_core.runtime.memory import MemoryConfig, MemorySink


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer("gymnasium", gymnasium_provider.GymnasiumConfig, gymnasium_provider.build)]


@hookimpl
def relayrl_sinks() -> list[Offer]:
    return [Offer("memory", MemoryConfig, lambda config, _: MemorySink(config))]


@hookimpl
def relayrl_launchers() -> list[Offer]:
    return [Offer("process", ProcessConfig, lambda *_: ProcessLauncher())]
