"""The environment provider `rsl_rl`, for batched simulators with rsl_rl's `VecEnv` interface."""

from __future__ import annotations

import logging
from collections.abc import Generator

import relayrl_core as core
from relayrl_core import Offer, hookimpl
from relayrl_env_rsl_rl.config import OpenedBefore, RslRlConfig

__all__: list[str] = []
_log = logging.getLogger("relayrl")


def _require_torch() -> None:
    with core.needing("relayrl-env-rsl-rl[torch]", 'env.name = "rsl_rl"'):
        import torch  # noqa: F401


def build(config: RslRlConfig, context: core.Context) -> core.Environment:
    _require_torch()
    from relayrl_env_rsl_rl.environment import RslRlEnvironment

    return RslRlEnvironment(config, context)


@hookimpl
def relayrl_environments() -> list[Offer]:
    return [Offer(name="rsl_rl", config=RslRlConfig, build=build)]


@hookimpl
def relayrl_prepare_run(config: core.Config, live: bool) -> core.Config:
    """Where `env.count` is left at 1, a simulator whose size is fixed sets it."""
    own, copies = config.env and config.env.config, config.copies
    if live or not isinstance(own, RslRlConfig) or copies.count > 1 or copies.workers:
        return config
    _require_torch()
    from relayrl_env_rsl_rl.opening import fixed_size

    if (size := fixed_size(own, config.run.seed)) is None or size == 1:
        return config
    _log.info("env.count is %d, since the simulator has that many copies.", size)
    return config.changed(type(copies), count=size)


@hookimpl(wrapper=True)
def relayrl_open_environment(config: core.Config) -> Generator[None, core.Environment, core.Environment]:
    """Many simulators can be made only once in a process. A second one, as for an evaluation, gets a new process."""
    try:
        return (yield)
    except OpenedBefore as cause:
        _log.warning("This process has made the simulator before, so it is tried in a new one. %s", cause)
        return core.open_environment(config.changed(type(config.copies), workers=1))
