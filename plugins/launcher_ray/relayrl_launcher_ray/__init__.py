"""The launcher `ray`: collectors as actors on a Ray cluster, which also carries their frames."""

import os

from relayrl_core import Context, Launcher, Offer, hookimpl
from relayrl_launcher_ray.config import RayConfig

__all__: list[str] = []


def build(config: RayConfig, context: Context) -> Launcher:
    if config.address is None:
        # Ray reads these as it is imported. The second keeps a cluster on loopback, on Linux too.
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # It would upload the working directory.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from relayrl_launcher_ray.pool import RayLauncher

    return RayLauncher(config)


@hookimpl
def relayrl_launchers() -> list[Offer]:
    return [Offer("ray", RayConfig, build)]
