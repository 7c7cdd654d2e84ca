"""The commands for the two sides of a transport."""

import argparse

import attrs

from relayrl_core.acting.collect import collect
from relayrl_core.acting.evaluation import check_count
from relayrl_core.cli.answer import Answer
from relayrl_core.cli.display import show_progress
from relayrl_core.cli.training import summary
from relayrl_core.config.checking import check_config
from relayrl_core.config.config import default_choice
from relayrl_core.config.document import read_document
from relayrl_core.environments.opening import give_cautions
from relayrl_core.link.wire import Wire
from relayrl_core.processes.signals import deferred_interrupt
from relayrl_core.serving.context import Server, ServerContext
from relayrl_core.training.report import Report


def run_serve(arguments: argparse.Namespace) -> Answer:
    choice = default_choice("server", arguments.server, "The server")
    document = read_document(arguments.config, arguments.set)
    config = check_config(document).with_folder(arguments.out)
    server: Server = attrs.evolve(choice, config=config.servers.get(choice.offer.name, choice.config)).build(
        config.context()
    )
    if getattr(server, "needs_transport", True):
        check_config(document, ["transport.name"])
    with show_progress() as show, deferred_interrupt("The server has stopped in good order.") as interrupted:
        wire = Wire(config.codecs, config.context())
        result = server.serve(ServerContext(config, arguments.resume, show, interrupted, wire))
    return summary(result) if isinstance(result, Report) else Answer(dict(result), "The server has stopped.")


def run_collect(arguments: argparse.Namespace) -> Answer:
    if arguments.steps is not None:
        check_count("--steps", arguments.steps)
    document = read_document(arguments.config, arguments.set)
    config = check_config(document.without("algorithm", "sinks", "collectors"), ["env.id", "transport.name"])
    connect = config.connector("training")
    with deferred_interrupt("The server has every step that was taken.") as interrupted:
        result = collect(config, connect, arguments.steps, interrupted, give_cautions)
    return Answer(result, f"Collected {result['steps']:,} steps.")
