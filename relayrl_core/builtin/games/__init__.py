"""Opponents for games of several players, and self-play."""

from __future__ import annotations

import attrs

import relayrl_core as core
from relayrl_core import ConfigError, Table, hookimpl, setting, within


@attrs.frozen(kw_only=True)
class SelfPlayConfig:
    pool: int = setting(10, "Earlier models to play against.", within(1, 1000))
    snapshot_steps: int = setting(20_000, "Steps between additions to them.", within(1))
    latest_share: float = setting(
        0.5, "The share of the games that is against the present model.", within(0, 1)
    )

    def context(self) -> dict[str, bool]:
        return {"self_play": True}


@hookimpl
def relayrl_tables() -> list[Table]:
    return [Table("self_play", SelfPlayConfig, optional=True)]


@hookimpl
def relayrl_prepare_run(config: core.Config) -> core.Config:
    if SelfPlayConfig in config.settings and config.data.path is not None:
        raise ConfigError(
            f"{config.label}: self_play cannot be used with [data], which plays no games. Remove one."
        )
    return config


@hookimpl
def relayrl_callbacks(run: core.Run) -> list[core.Callback]:
    if SelfPlayConfig not in run.config.settings:
        return []
    from relayrl_core.builtin.games.pool import Snapshots

    return [Snapshots(run, run.config[SelfPlayConfig])]


@hookimpl
def relayrl_wrap_environment(
    env: core.Environment, config: core.Config, pool: core.Pool, seed: int
) -> core.Environment:
    if SelfPlayConfig not in config.settings:
        return env
    from relayrl_core.builtin.games.pool import against_pool

    return against_pool(env, pool, config[SelfPlayConfig].latest_share, config.backend, seed)
