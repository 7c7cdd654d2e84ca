"""What is reported of episodes besides their return: length, success, the game's score and keys of `info`."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relayrl_core.data.values import one_number
from relayrl_core.errors import InputError

LENGTH, SUCCESS, SCORE, INFO = "mean_length", "success_rate", "mean_score", "info."
WINS, SUCCESS_KEY = "win_rate", "is_success"
MOST_KEYS, LONGEST_KEY = 64, 100
_WINDOW = 100

Figures = Mapping[str, Sequence[float]]
"""By the name of their mean, the values of the episodes that gave one."""


def is_score(name: str) -> bool:
    if name.startswith(INFO):
        return len(name) <= len(INFO) + LONGEST_KEY and name.isprintable()
    return name in (LENGTH, SUCCESS, SCORE, WINS)


def read_info(info: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
    """The numbers that it has at these keys. "a.b" is also looked for in the dict at "a"."""
    found = {}
    for key in keys:
        value: Any = info
        for part in [key] if key in info else key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        if value is not None:
            if (number := one_number(value)) is None:
                raise InputError(f"The environment's info[{key!r}] is {value!r:.60}. Make it one number.")
            found[key] = number
    return found


class RecentScores:
    """The last 100 values of each figure."""

    def __init__(self) -> None:
        self._values: dict[str, collections.deque[float]] = {}

    def add(self, figures: Figures) -> None:
        for name, values in figures.items():
            # Clients choose the names, and each is a column of progress.csv.
            if values and (name in self._values or len(self._values) < 2 * MOST_KEYS):
                self._values.setdefault(name, collections.deque(maxlen=_WINDOW)).extend(values)

    def values(self) -> dict[str, list[float]]:
        return {name: list(values) for name, values in self._values.copy().items()}

    def means(self) -> dict[str, float]:
        return {name: statistics.fmean(values) for name, values in self.values().items() if values}
