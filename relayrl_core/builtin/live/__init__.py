"""Acting and learning in programs that are already running: the `Agent`, collectors, servers and their link.

`relayrl train` loads only this module and `tables` from here, unless the config has `[collectors]`.
"""

from __future__ import annotations

import argparse

import attrs

import relayrl_core as core
from relayrl_core import Offer, Subcommand, Table, add_config_arguments, hookimpl
from relayrl_core.builtin.live.tables import (
    AgentConfig,
    CollectorsConfig,
    LinkConfig,
    MemoryConfig,
    RewardsConfig,
    ServerConfig,
)


@attrs.frozen
class ProcessLauncher:
    """Runs collectors as child processes on this machine. With no settings, the class is its own config."""

    def launch(self, job: bytes, count: int) -> core.Endpoint:
        return core.Children("relayrl_core:run_collector", [job] * count, "collector")


def _build_memory(config: MemoryConfig, _: core.Context) -> core.Sink:
    from relayrl_core.builtin.live.memory import MemorySink

    return MemorySink(config)


def _serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "server", metavar="training|inference|http", help="or another server that a plugin offers"
    )
    add_config_arguments(parser, folder=True)


def _collect_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--steps", type=int, metavar="N", help="by default, until the server has enough")


@hookimpl
def relayrl_tables() -> list[Table]:
    return [
        Table("agent", AgentConfig),
        Table("rewards", RewardsConfig),
        Table("collectors", CollectorsConfig, chooses="launcher", default="process", optional=True),
        Table("transport", LinkConfig, chooses="transport"),
        Table("codecs", chooses="codec", many=True),
        Table("server", ServerConfig, shared_with="server"),
    ]


@hookimpl
def relayrl_commands() -> list[Subcommand]:
    module = f"{__name__}.serving.commands"
    return [
        Subcommand(
            "serve", "run a training, an inference or an HTTP server", f"{module}:serve", _serve_arguments
        ),
        Subcommand(
            "collect", "step environments for a training server", f"{module}:collect", _collect_arguments
        ),
    ]


@hookimpl
def relayrl_sinks() -> list[Offer]:
    return [Offer("memory", MemoryConfig, _build_memory)]


@hookimpl
def relayrl_launchers() -> list[Offer]:
    return [Offer("process", ProcessLauncher, lambda launcher, _: launcher)]


@hookimpl
def relayrl_feed(config: core.Config, make: core.MakeEnv | None) -> core.Feed | None:
    if config.choice("collectors") is None or config.data.path is not None:
        return None
    from relayrl_core.builtin.live.learner.feed import CollectorsFeed

    return CollectorsFeed(config, make)
