"""The formats `sb3` and `rl-zoo`: Stable-Baselines3's models, and RL Zoo's settings. Neither file can run code."""

import attrs

from relayrl_core import Offer, hookimpl
from relayrl_format_sb3.formats import SavedModels, ZooSettings

__all__: list[str] = []


@attrs.frozen
class FormatConfig:
    pass


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [
        Offer(name="sb3", config=FormatConfig, build=lambda *_: SavedModels()),
        Offer(name="rl-zoo", config=FormatConfig, build=lambda *_: ZooSettings()),
    ]
