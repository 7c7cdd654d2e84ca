"""Metrics: the named numbers that runs, evaluations and agents report, and how people are shown them."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relayrl_core.data.values import one_number
from relayrl_core.errors import InputError

MOST_KEYS, LONGEST_KEY = 64, 100
"""How many keys `env.metrics` may have, and how many characters each."""
_EPISODES_AVERAGED = 100

EpisodeMetrics = Mapping[str, Sequence[float]]
"""For each metric, such as "mean_length", the value of every episode that gave one."""


def is_episode_metric(name: str) -> bool:
    if name.startswith("info."):
        return len(name) <= len("info.") + LONGEST_KEY and name.isprintable()
    return name in ("mean_length", "success_rate", "mean_score", "win_rate")


def read_info(info: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
    """The numbers that `info` has at "is_success" and at these keys. "a.b" may also be `info["a"]["b"]`."""
    found = {}
    for key in ("is_success", *keys):
        value: Any = info
        for part in [key] if key in info else key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        if value is not None:
            if (number := one_number(value)) is None:
                raise InputError(f"The environment's info[{key!r}] is {value!r:.60}. Make it one number.")
            found[key] = number
    return found


class RecentMetrics:
    """The last 100 episodes' values of each metric. One thread may add while another reads."""

    def __init__(self) -> None:
        self._values = collections.defaultdict[str, collections.deque[float]](
            lambda: collections.deque(maxlen=_EPISODES_AVERAGED)
        )

    def add(self, metrics: EpisodeMetrics) -> None:
        for name, values in metrics.items():
            # Clients choose the names, and each becomes a column of progress.csv, so their number is limited.
            if values and (name in self._values or len(self._values) < 2 * MOST_KEYS):
                self._values[name].extend(values)

    def values(self) -> dict[str, list[float]]:
        return {name: list(values) for name, values in self._values.copy().items()}

    def means(self) -> dict[str, float]:
        return {name: statistics.fmean(values) for name, values in self.values().items() if values}


def format_figure(value: float, usual: str = ".2f") -> str:
    """A number in the `usual` format. A small one keeps three significant digits, and a huge one gets an exponent."""
    text, significant = format(value, usual), f"{value:.3g}"
    if abs(value) >= 1e12:
        return f"{value:.6g}"
    return significant if abs(value) < 1 and float(text) != float(significant) else text
