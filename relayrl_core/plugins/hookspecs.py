"""The hooks. A plugin is a module with some of them, under the entry-point group `relayrl`."""

import pluggy

from relayrl_core.plugins.offer import Offer

hookspec = pluggy.HookspecMarker("relayrl")
hookimpl = pluggy.HookimplMarker("relayrl")


@hookspec
def relayrl_backends() -> list[Offer]:
    """Offers that build a `Backend`, which runs models."""
    raise NotImplementedError


@hookspec
def relayrl_algorithms() -> list[Offer]:
    """Offers that build a `Learner` for `context.task`."""
    raise NotImplementedError


@hookspec
def relayrl_environments() -> list[Offer]:
    """Offers that build an `Environment` of `context.copies` copies."""
    raise NotImplementedError


@hookspec
def relayrl_sinks() -> list[Offer]:
    """Offers that build a `Sink`."""
    raise NotImplementedError


@hookspec
def relayrl_formats() -> list[Offer]:
    """Offers that build a `Format`. They are built with their config's defaults."""
    raise NotImplementedError


@hookspec
def relayrl_transports() -> list[Offer]:
    """Offers that build a `Transport`."""
    raise NotImplementedError


@hookspec
def relayrl_codecs() -> list[Offer]:
    """Offers that build a `Codec` or an `ObservationCodec`."""
    raise NotImplementedError


@hookspec
def relayrl_launchers() -> list[Offer]:
    """Offers that build a `Launcher`, which runs collectors."""
    raise NotImplementedError


@hookspec
def relayrl_servers() -> list[Offer]:
    """Offers that build a `Server`, for `relayrl serve`."""
    raise NotImplementedError


@hookspec
def relayrl_monitors() -> list[Offer]:
    """Offers that build a `Monitor`."""
    raise NotImplementedError


@hookspec
def relayrl_commands() -> list[Offer]:
    """Offers that build a `Command`, for `relayrl NAME`. The config class is the table `[NAME]`."""
    raise NotImplementedError
