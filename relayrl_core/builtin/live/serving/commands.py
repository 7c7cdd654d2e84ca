"""The commands for the two sides of a transport."""

import argparse
import contextlib
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core import (
    Answer,
    Choice,
    Config,
    Report,
    RunConfig,
    Server,
    Wire,
    check_config,
    check_count,
    deferred_interrupt,
    give_cautions,
    read_document,
    show_progress,
    summarize,
)
from relayrl_core.builtin.live.collectors import collect_over
from relayrl_core.builtin.live.link.client import connector
from relayrl_core.builtin.live.serving.context import ServerContext, StoppedEarly

_KEPT, _SECONDS_BETWEEN_KEPT = 30, 300.0


def serve(arguments: argparse.Namespace) -> Answer:
    choice = Choice.default("server", arguments.server, "The server")
    document = read_document(arguments.config, arguments.set)
    config = check_config(document).with_folder(arguments.out)
    if "keep" not in document.tables.get("run", {}):
        config = _keeping_earlier_models(config)
    server: Server = attrs.evolve(
        choice, config=config.settings.get(choice.offer.config, choice.config)
    ).build(config.context())
    if getattr(server, "needs_transport", True):
        check_config(document, ["transport.name"])
    result: Report | Mapping[str, Any] = {}
    with (
        show_progress() as show,
        deferred_interrupt("The server has stopped in good order.", sigterm_raises=False) as interrupted,
        contextlib.suppress(StoppedEarly),
    ):
        result = server.serve(ServerContext(config, arguments.resume, show, interrupted, Wire.of(config)))
    return (
        summarize(result) if isinstance(result, Report) else Answer(dict(result), "The server has stopped.")
    )


def _keeping_earlier_models(config: Config) -> Config:
    """An operator finds out that an earlier model is needed only when it is too late to set `run.keep`."""
    seconds = config.run.checkpoint_seconds or _SECONDS_BETWEEN_KEPT
    return config.changed(RunConfig, keep=_KEPT, keep_spread=True, checkpoint_seconds=seconds)


def collect(arguments: argparse.Namespace) -> Answer:
    if arguments.steps is not None:
        check_count("--steps", arguments.steps)
    document = read_document(arguments.config, arguments.set)
    config = check_config(document.without("algorithm", "sinks", "collectors"), ["env.id", "transport.name"])
    connect = connector(config, "training")
    with deferred_interrupt("The server has every step that was taken.") as interrupted:
        result = collect_over(config, connect, arguments.steps, interrupted, give_cautions)
    return Answer(result, f"Collected {result['steps']:,} steps.")
