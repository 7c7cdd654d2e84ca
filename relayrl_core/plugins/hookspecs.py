"""The hooks. A plugin is a module with some of them, under the entry-point group `relayrl`."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import pluggy

import relayrl_core as core  # Only for annotations, so `relayrl --help` imports none of what they name.
from relayrl_core.plugins.command import Subcommand
from relayrl_core.plugins.offer import Offer, Table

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
def relayrl_commands() -> list[Offer | Subcommand]:
    """For `relayrl NAME`. An offer builds a `Command`, and its config class is the table `[NAME]`."""


@hookspec
def relayrl_tables() -> list[Table]:
    """Tables of the config that the plugin owns."""


# The hooks above list what a plugin offers, once. The hooks below are called as the work goes on.


@hookspec(firstresult=True)
def relayrl_read_config(source: Path | Mapping[str, Any]) -> dict[str, Any] | None:
    """RelayRL's tables, if `source` is a config in another format."""


@hookspec(firstresult=True)
def relayrl_explain_key(key: str, known: Collection[str]) -> str | None:
    """Advice on an unknown key, such as "algorithm.lr". `known` are the keys that this config may have."""


@hookspec
def relayrl_prepare_run(config: core.Config, live: bool) -> core.Config:
    """The config to train with, or a `ConfigError`. A `live` run's programs make their own environments."""


@hookspec(firstresult=True)
def relayrl_feed(config: core.Config, make: core.MakeEnv | None) -> core.Feed | None:
    """What brings `train` its steps, in place of environments in this process."""


@hookspec
def relayrl_callbacks(run: core.Run) -> list[core.Callback]:
    """Work to do as this run goes on."""


@hookspec(firstresult=True)
def relayrl_open_environment(config: core.Config, make: core.MakeEnv | None) -> core.Environment | None:
    """The copies that `[env]` describes, or that `make` makes."""


@hookspec
def relayrl_wrap_environment(
    env: core.Environment, config: core.Config, pool: core.Pool, seed: int
) -> core.Environment:
    """What the actors of a training run step in place of `env`. `pool` changes as the run goes on."""


@hookspec(firstresult=True)
def relayrl_describe_model(
    data: bytes, metadata: core.Metadata | None, file: Path | None, backend: Callable[[], core.Backend]
) -> tuple[bytes, core.Metadata] | None:
    """A whole model file and its metadata, for a file that has no metadata or that refers to other files."""


@hookspec(firstresult=True)
def relayrl_open_policy(
    model: core.Model, backend: core.Backend, observation_space: Any, action_space: Any
) -> core.Policy | None:
    """A policy for a model whose metadata does not say what its inputs and outputs mean."""


@hookspec(firstresult=True)
def relayrl_explain_model(data: bytes, file: Path | None) -> str | None:
    """For a file that did not open as a model: what kind of file it is, and how to get a model from it."""


@hookspec(firstresult=True)
def relayrl_upgrade_graph(data: bytes) -> bytes | None:
    """What to write in place of a stored ONNX file that is being saved again. The new graph must act the same."""
