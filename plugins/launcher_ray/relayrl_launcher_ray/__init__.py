"""The launcher `ray`: collectors as actors on a Ray cluster, which also carries their frames."""

import os
from contextlib import AbstractContextManager

from relayrl_core import Context, Launcher, Offer, hookimpl
from relayrl_launcher_ray.config import RayConfig

__all__ = ["cluster"]


def _prepare(address: str | None) -> None:
    if address is None:
        # Ray reads these as it is imported. The last keeps a cluster on loopback, on Linux too.
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # It would upload the working directory.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


def cluster(address: str | None, cpus: float, key: str) -> AbstractContextManager[None]:
    """Joins the cluster at `address`, or else starts one on loopback. Errors call the address `key`."""
    _prepare(address)
    from relayrl_launcher_ray.joining import joined

    return joined(address, cpus, key)


def build(config: RayConfig, context: Context) -> Launcher:
    _prepare(config.address)
    from relayrl_launcher_ray.pool import RayLauncher

    return RayLauncher(config)


@hookimpl
def relayrl_launchers() -> list[Offer]:
    return [Offer("ray", RayConfig, build)]
