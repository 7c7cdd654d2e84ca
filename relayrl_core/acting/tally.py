"""Adds up each copy's episode as it is played."""

import logging
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relayrl_core.data.arrays import Flags, Floats, any_true
from relayrl_core.data.metrics import read_info
from relayrl_core.data.steps import View
from relayrl_core.plugins.environment import Outcome

_MOST_UNADDED = 256


class Ending(NamedTuple):
    copy: int
    earned: float
    """The episode's return. With several agents, the return and each metric are means over the agents."""
    metrics: dict[str, float]


class Tally:
    """`keys` are the keys of `info` to report. A caller that reads `endings` or `games` must clear them."""

    def __init__(self, agents: int, copies: int, keys: Sequence[str]) -> None:
        self.endings: list[Ending] = []
        self.games: list[tuple[int, float]] = []
        """The copy and the score of each game that has ended."""
        self.keeps_games = False
        self._keys, self._missed = keys, set[str]()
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
        over: list[int] = outcome.over.nonzero()[0].tolist() if any_true(outcome.over) else []
        for copy in over:
            self.end(copy, [read for each in outcomes.values() if (read := self._read(each, copy))])
        if outcome.scores is not None:
            self.keeps_games = True
            self.games += [game for game in outcome.scores.items() if math.isfinite(game[1])]
        return taken, over

    def _add_up(self) -> None:
        if unadded := self._unadded:
            self._earned += np.add.reduce(
                np.concatenate(unadded).reshape(-1, len(self._earned)), dtype=np.float64
            )
            unadded.clear()

    @staticmethod
    def gather(endings: Iterable[Ending], scores: Sequence[float]) -> dict[str, list[float]]:
        """The metrics of these episodes, and the `scores` of whole games."""
        metrics: dict[str, list[float]] = {}
        for ending in endings:
            for name, value in ending.metrics.items():
                metrics.setdefault(name, []).append(value)
        return metrics | ({"mean_score": list(scores)} if scores else {})

    def length(self, copy: int) -> int:
        """The steps so far in this copy's present episode."""
        return self._steps - int(self._began.item(copy))

    def end(self, copy: int, infos: Sequence[Mapping[str, float]] = ()) -> None:
        self._add_up()
        metrics, agents = {"mean_length": float(self.length(copy))}, 1
        for key, name in (("is_success", "success_rate"), *((key, f"info.{key}") for key in self._keys)):
            if values := [info[key] for info in infos if math.isfinite(info.get(key, math.nan))]:
                metrics[name] = statistics.fmean(values)
            elif name != "success_rate" and key not in self._missed:
                self._missed.add(key)
                logging.getLogger("relayrl").warning(
                    "env.metrics has %r, but an episode ended with no finite number at that key of info. "
                    "Such episodes are left out of %s.",
                    *(key, name),
                )
        if self._has_acted is not None:
            agents, self._has_acted[:, copy] = max(int(self._has_acted[:, copy].sum()), 1), False
        self.endings.append(Ending(copy, self._earned.item(copy) / agents, metrics))
        self._earned[copy], self._began[copy] = 0, self._steps

    def _read(self, outcome: Outcome, copy: int) -> dict[str, float] | None:
        info = outcome.infos.get(copy) if outcome.infos else None
        return read_info(info, self._keys) if info else None

    def _find_active(self, views: Mapping[str, View], has_acted: Flags) -> Flags:
        """The copies in which any of several agents acted."""
        everyone = np.ones(len(self._earned), bool)
        each = np.array([everyone if view.active is None else view.active for view in views.values()])
        has_acted |= each
        return np.asarray(each.any(axis=0))
