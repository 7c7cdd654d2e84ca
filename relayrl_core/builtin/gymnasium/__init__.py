"""Gymnasium environments: separate copies, vector forms, and worker processes for slow ones."""

from __future__ import annotations

import relayrl_core as core
from relayrl_core import Offer, Table, hookimpl
from relayrl_core.builtin.gymnasium.config import GymnasiumConfig, SpacesConfig


def _build(config: GymnasiumConfig, context: core.Context) -> core.Environment:
    from relayrl_core.builtin.gymnasium.provider import build

    return build(config, context)


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer("gymnasium", GymnasiumConfig, _build)]


@hookimpl
def relayrl_tables() -> list[Table]:
    return [Table("spaces", SpacesConfig)]


@hookimpl(trylast=True)
def relayrl_open_environment(config: core.Config, make: core.MakeEnv | None) -> core.Environment:
    from relayrl_core.builtin.gymnasium.opening import open_checked

    return open_checked(config, make)


@hookimpl
def relayrl_prepare_run(config: core.Config, live: bool) -> core.Config:
    from relayrl_core.builtin.gymnasium.normalizers import settle_normalizers

    return settle_normalizers(config, live)
