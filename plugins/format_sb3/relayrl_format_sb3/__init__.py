"""The formats `sb3` and `rl-zoo`: Stable-Baselines3's models, and RL Zoo's settings. Neither file can run code."""

from relayrl_core import Offer, hookimpl
from relayrl_format_sb3.formats import SavedModels, ZooSettings

__all__: list[str] = []


@hookimpl
def relayrl_formats() -> list[Offer]:
    return [
        Offer(name="sb3", config=None, build=lambda *_: SavedModels()),
        Offer(name="rl-zoo", config=None, build=lambda *_: ZooSettings()),
    ]
