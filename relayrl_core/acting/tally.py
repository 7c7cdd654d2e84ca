"""Adds up each copy's episode as it is played. Episodes that end in one step are handled together, as arrays."""

import collections
import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from relayrl_core.data.arrays import Array, Flags, Floats, Integers, any_true
from relayrl_core.data.metrics import read_info
from relayrl_core.data.steps import View
from relayrl_core.plugins.environment import Outcome

_MOST_UNADDED = 256
Infos = Mapping[int, Mapping[str, Any]]


class Endings(NamedTuple):
    """The episodes that ended in one step. With several agents, returns and metrics are means over the agents."""

    copies: Integers
    metrics: dict[str, Array]
    """For "mean_return" and each further metric, a value per episode. It is NaN where an episode gave none."""


def read_infos(infos: Infos, keys: Sequence[str]) -> Mapping[str, Sequence[float]]:
    """`read_info` of each info, as a column for each key that is found. An info that lacks the key gives NaN."""
    if hasattr(infos, "columns"):
        return infos.columns(keys)  # type: ignore[no-any-return]
    rows = [read_info(info, keys) if info else {} for info in infos.values()]
    return {key: [row.get(key, math.nan) for row in rows] for key in set().union(*rows)}


class Tally:
    """`keys` are the keys of `info` to report. A caller that reads `endings` or `games` must clear them."""

    def __init__(self, agents: int, copies: int, keys: Sequence[str]) -> None:
        self.endings: list[Endings] = []
        self.games: list[Endings] = []
        """The games that have ended, with their "mean_score"."""
        self.keeps_games = False
        self._keys, self._missed = keys, set[str]()
        self._names = [("is_success", "success_rate"), *((key, f"info.{key}") for key in keys)]
        self._steps, self._began = 0, np.zeros(copies, np.int64)
        self._earned, self._unadded = np.zeros(copies), list[Floats]()
        """Rewards are added up only when an episode ends, or many have come."""
        self._has_acted = np.zeros((agents, copies), bool) if agents > 1 else None

    def add(self, views: Mapping[str, View], outcomes: Mapping[str, Outcome]) -> tuple[int, list[int]]:
        """Returns how many steps the copies took, and which copies ended an episode."""
        active, unadded = None, self._unadded
        for agent, outcome in outcomes.items():
            unadded.append(outcome.rewards)
            active = views[agent].active
        taken = len(outcome.rewards)  # A stretch of quiet steps has several rows for each copy.
        self._steps += taken // len(self._earned)
        if self._has_acted is not None:
            active = self._find_active(views, self._has_acted)
        if active is not None:
            self._began += ~active
            taken = int(np.count_nonzero(active))
        if len(unadded) >= _MOST_UNADDED:
            self._add_up()
        if outcome.resolved is not None:  # A move counts once it is recorded.
            taken = sum(int(each.resolved.sum()) for each in outcomes.values() if each.resolved is not None)
        if (scores := outcome.scores) is not None:
            self.keeps_games, known = True, np.isfinite(values := np.fromiter(scores.values(), float))
            self.games.append(Endings(np.fromiter(scores, int)[known], {"mean_score": values[known]}))
        if not any_true(outcome.over):
            return taken, []
        self.end(over := outcome.over.nonzero()[0], [each.infos for each in outcomes.values() if each.infos])
        return taken, over.tolist()

    def _add_up(self) -> None:
        if unadded := self._unadded:
            self._earned += np.add.reduce(
                np.concatenate(unadded).reshape(-1, len(self._earned)), dtype=np.float64
            )
            unadded.clear()

    @staticmethod
    def gather(endings: Iterable[Endings]) -> dict[str, list[float]]:
        """For each metric, the values of the episodes that gave one."""
        gathered = collections.defaultdict[str, list[float]](list)
        for each in endings:
            for name, values in each.metrics.items():
                gathered[name] += itertools.filterfalse(math.isnan, values.tolist())
        return {name: values for name, values in gathered.items() if values}

    def length(self, copies: Any) -> Any:
        """The steps so far in the present episode of a copy, or of each of several."""
        return self._steps - self._began[copies]

    def end(self, copies: Integers, infos: Sequence[Infos] = ()) -> None:
        """Ends the episodes of these copies. `infos` has each agent's."""
        self._add_up()
        earned = self._earned[copies]
        if self._has_acted is not None:
            earned /= np.maximum(self._has_acted[:, copies].sum(axis=0), 1)
            self._has_acted[:, copies] = False
        metrics = {"mean_return": earned, "mean_length": self.length(copies).astype(float)}
        read = [(each, columns) for each in infos if (columns := read_infos(each, self._keys))]
        if read or self._keys:
            metrics |= {name: self._mean(key, name, copies, read) for key, name in self._names}
        self.endings.append(Endings(copies, metrics))
        self._earned[copies], self._began[copies] = 0, self._steps

    def _mean(self, key: str, name: str, copies: Integers, read: Sequence[tuple[Infos, Any]]) -> Array:
        """For each of the copies, the mean of the finite numbers that its agents have at this key."""
        values = np.full((len(read), len(self._earned)), np.nan)
        for row, (infos, columns) in zip(values, read, strict=True):
            row[list(infos)] = columns.get(key, np.nan)
        counts = (given := np.isfinite(values := values[:, copies])).sum(axis=0)
        if name != "success_rate" and key not in self._missed and not counts.all():
            self._missed.add(key)
            logging.getLogger("relayrl").warning(
                "env.metrics has %r, but an episode ended with no finite number at that key of info. "
                "Such episodes are left out of %s.",
                *(key, name),
            )
        return np.asarray(values.sum(axis=0, where=given) / np.where(counts, counts, np.nan))

    def _find_active(self, views: Mapping[str, View], has_acted: Flags) -> Flags:
        """The copies in which any of several agents acted."""
        everyone = np.ones(len(self._earned), bool)
        each = np.array([everyone if view.active is None else view.active for view in views.values()])
        has_acted |= each
        return np.asarray(each.any(axis=0))
