"""Recorded episodes: reading them through the format plugins, and training on a config's `[data]`."""

from __future__ import annotations

import relayrl_core as core
from relayrl_core import hookimpl


@hookimpl
def relayrl_feed(config: core.Config, make: core.MakeEnv | None) -> core.Feed | None:
    if config.data.path is None:
        return None
    from relayrl_core.builtin.recorded.feed import DataFeed

    return DataFeed(config, make)
