"""The commands for the two sides of a transport."""

import argparse

import attrs

from relayrl_core import (
    Answer,
    Choice,
    Report,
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
from relayrl_core.builtin.live.serving.context import ServerContext


def serve(arguments: argparse.Namespace) -> Answer:
    choice = Choice.default("server", arguments.server, "The server")
    document = read_document(arguments.config, arguments.set)
    config = check_config(document).with_folder(arguments.out)
    server: Server = attrs.evolve(
        choice, config=config.settings.get(choice.offer.config, choice.config)
    ).build(config.context())
    if getattr(server, "needs_transport", True):
        check_config(document, ["transport.name"])
    with show_progress() as show, deferred_interrupt("The server has stopped in good order.") as interrupted:
        wire = Wire.of(config)
        result = server.serve(ServerContext(config, arguments.resume, show, interrupted, wire))
    return (
        summarize(result) if isinstance(result, Report) else Answer(dict(result), "The server has stopped.")
    )


def collect(arguments: argparse.Namespace) -> Answer:
    if arguments.steps is not None:
        check_count("--steps", arguments.steps)
    document = read_document(arguments.config, arguments.set)
    config = check_config(document.without("algorithm", "sinks", "collectors"), ["env.id", "transport.name"])
    connect = connector(config, "training")
    with deferred_interrupt("The server has every step that was taken.") as interrupted:
        result = collect_over(config, connect, arguments.steps, interrupted, give_cautions)
    return Answer(result, f"Collected {result['steps']:,} steps.")
