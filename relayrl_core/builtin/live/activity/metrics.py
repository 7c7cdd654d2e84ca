"""A description of recent activity, as flat metrics for the monitors."""

import re
import zlib
from collections.abc import Mapping
from typing import Any

_ANY_TAGS, _MOST_TAGS, _COMMON = 64, 256, 30
"""A monitor never forgets a name. So after the first 64 tags, only those that have come 30 times get one."""
_LONGEST_WORD = 40


class ActivityMetrics:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}

    def flatten(self, recent: Mapping[str, Any]) -> dict[str, float]:
        """`recent` is from `Activity.describe`."""
        metrics = {"mean_reward": recent["mean_reward"]}
        if recent["pinned"]["closed"]:
            metrics |= {f"mean_reward.{side}": recent[side]["mean_reward"] for side in ("pinned", "unpinned")}
        for tag in recent["tags"]:
            if (name := self._name(tag)) is not None:
                metrics[name] = tag["mean_reward"]
        for kind in ("action_share", "action_mean"):
            for action, value in recent[f"{kind}s"].items():
                metrics[f"{kind}.{re.sub(r'[^A-Za-z0-9_.-]+', '_', action).strip('_')}"] = value
        return {name: value for name, value in metrics.items() if value is not None}

    def _name(self, tag: Mapping[str, Any]) -> str | None:
        key, room = (tag["name"], tag["value"]), _MOST_TAGS if tag["closed"] >= _COMMON else _ANY_TAGS
        if key not in self._names and len(self._names) < room:
            self._names[key] = ".".join(["mean_reward", *map(_plain_word, key)])
        return self._names.get(key)


def _plain_word(text: str) -> str:
    """A caller's text in characters that every monitor takes. A checksum keeps changed texts apart."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", text)[:_LONGEST_WORD]
    return word if word == text and text else f"{word}_{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
