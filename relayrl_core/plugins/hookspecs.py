"""The hooks. A plugin is a module with some of them, under the entry-point group `relayrl`."""

# mypy: disable-error-code="empty-body"
import pluggy

from relayrl_core.plugins.offer import Offer

hookspec = pluggy.HookspecMarker("relayrl")
hookimpl = pluggy.HookimplMarker("relayrl")


@hookspec
def relayrl_backends() -> list[Offer]:
    """Offers that build a `Backend`, which runs models."""


@hookspec
def relayrl_algorithms() -> list[Offer]:
    """Offers that build a `Learner` for `context.task`."""


@hookspec
def relayrl_environments() -> list[Offer]:
    """Offers that build an `Environment` of `context.copies` copies."""


@hookspec
def relayrl_sinks() -> list[Offer]:
    """Offers that build a `Sink`."""


@hookspec
def relayrl_formats() -> list[Offer]:
    """Offers that build a `Format`. They are built with their config's defaults."""


@hookspec
def relayrl_transports() -> list[Offer]:
    """Offers that build a `Transport`."""


@hookspec
def relayrl_codecs() -> list[Offer]:
    """Offers that build a `Codec` or an `ObservationCodec`."""


@hookspec
def relayrl_launchers() -> list[Offer]:
    """Offers that build a `Launcher`, which runs collectors."""


@hookspec
def relayrl_servers() -> list[Offer]:
    """Offers that build a `Server`, for `relayrl serve`."""


@hookspec
def relayrl_monitors() -> list[Offer]:
    """Offers that build a `Monitor`."""


@hookspec
def relayrl_commands() -> list[Offer]:
    """Offers that build a `Command`, for `relayrl NAME`. The config class is the table `[NAME]`."""
