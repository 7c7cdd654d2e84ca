"""Scores a policy by playing whole episodes."""

import logging
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from relayrl_core import (
    Backend,
    Collector,
    Config,
    Environment,
    Experience,
    Model,
    Opposed,
    spawn_seeds,
    take_rows,
)

_STEPS_HELD = 256
_ENDLESS_STEPS = 110_000  # Just over the half hour of frames that Atari's games are allowed.
_log = logging.getLogger("relayrl")


@attrs.frozen
class Evaluation:
    episodes: int
    mean_return: float
    """With several agents, the mean per agent."""
    std_return: float
    mean_length: float = attrs.field(default=0.0, eq=False)
    success_rate: float | None = attrs.field(default=None, eq=False)
    """None if no episode ended with `info["is_success"]`."""
    mean_score: float | None = attrs.field(default=None, eq=False)
    """The mean score of whole games. None unless a wrapper or an emulator may change a game's rewards or ends."""
    info: Mapping[str, float] = attrs.field(factory=dict, eq=False)
    """The mean of each key of `env.metrics`."""
    wins: int | None = attrs.field(default=None, eq=False)
    """These three are None unless there was an opponent."""
    draws: int | None = attrs.field(default=None, eq=False)
    losses: int | None = attrs.field(default=None, eq=False)

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics besides the return that are not None, by their names in `Report.metrics`."""
        named = {
            "mean_length": self.mean_length,
            "success_rate": self.success_rate,
            "mean_score": self.mean_score,
        }
        named |= {"wins": self.wins, "draws": self.draws, "losses": self.losses}
        known = {name: value for name, value in named.items() if value is not None}
        return known | {f"info.{key}": value for key, value in self.info.items()}


class _Shares:
    """Counts a fixed share of the episodes from each copy, since the first episodes to end would be the shortest."""

    def __init__(self, copies: int, episodes: int) -> None:
        self.episodes = (episodes + np.arange(copies)) // copies
        self.games = self.episodes.copy()
        self.counted: list[Any] = []

    def add(self, endings: list[Any], games: list[Any]) -> None:
        for left, ended in ((self.episodes, endings), (self.games, games)):
            for each in ended:
                counts = left[each.copies] > 0
                left[each.copies] -= counts
                self.counted.append(each._replace(metrics=take_rows(each.metrics, counts)))

    def result(self, gathered: dict[str, list[float]]) -> Evaluation:
        returns = gathered.pop("mean_return")
        means: dict[str, Any] = {name: statistics.fmean(v) for name, v in gathered.items()}
        info = {
            name.removeprefix("info."): means.pop(name) for name in list(means) if name.startswith("info.")
        }
        return Evaluation(
            len(returns), statistics.fmean(returns), statistics.pstdev(returns), info=info, **means
        )


def play(
    collector: Collector,
    env: Environment,
    copies: int,
    episodes: int,
    limit: int | None = None,
    deliver: Callable[[Experience], object] | None = None,
    before_step: Callable[[], object] = bool,
) -> Evaluation:
    """Plays whole episodes.

    `limit` caps a game's steps, and needs a single copy. Without a limit, a game that seems endless is cut, and
    ends the evaluation.
    """
    shares, ages, cuts = _Shares(copies, episodes), np.zeros(copies, np.int64), 0
    longest = limit or (2**62 if getattr(env, "has_time_limit", False) else _ENDLESS_STEPS)
    truncate = getattr(env, "truncate_next", None) if copies == 1 else None
    while (shares.games if collector.tally.keeps_games else shares.episodes).any():
        tally = collector.tally
        # `ages` are the steps of each copy's game before its present episode.
        oldest = int(np.where(shares.games, ages + tally.length(slice(None)), -1).argmax())
        try:
            for _ in range(_STEPS_HELD):
                before_step()
                if (last := ages[oldest] + tally.length(oldest) + 1 >= longest) and truncate:
                    truncate()
                if collector.step() or last:
                    break
            for ended in tally.endings:
                ages[ended.copies] += ended.metrics["mean_length"].astype(np.int64)
            cut = ages[oldest] + tally.length(oldest) >= longest
            if abandoned := cut and tally.length(oldest) > 0:
                tally.end(np.array([oldest]))
            for ended in tally.games if tally.keeps_games else tally.endings:
                ages[ended.copies] = 0
            shares.add(tally.endings, tally.games)
        finally:
            if deliver is None:
                collector.discard()
                tally.endings, tally.games = [], []
            else:
                deliver(collector.take())
        cuts += bool(cut)
        if cut and limit is None:
            _log.warning(
                "An episode has not ended in %s steps, so it is cut there, and the evaluation ends with %d of "
                "its %d episodes. Set eval.max_episode_steps, or give the environment a time limit.",
                *(f"{longest:,}", episodes - shares.episodes.sum(), episodes),
            )
            break
        if abandoned:
            collector.reset(spawn_seeds(1, cuts))
    if cuts and limit is not None:
        _log.info("%d of %d episodes reached eval.max_episode_steps, and were cut there.", cuts, episodes)
    return shares.result(collector.tally.gather(shares.counted))


def start_playing(
    models: Mapping[str, Model], backend: Backend, env: Environment, config: Config, seed: int
) -> Collector:
    """A collector that is ready to play the models in an environment of one copy."""
    rng = None if config.eval.deterministic else np.random.default_rng(spawn_seeds(1, seed))
    collector = Collector(env, backend, rng, metrics=config.copies.metrics)
    collector.use(models)
    collector.reset([seed])
    return collector


def score(
    models: Mapping[str, Model], backend: Backend, env: Environment, config: Config, episodes: int, seed: int
) -> Evaluation:
    result = play(
        start_playing(models, backend, env, config, seed), env, 1, episodes, config.eval.max_episode_steps
    )
    if not isinstance(env, Opposed):
        return result
    return attrs.evolve(
        result, wins=env.results.count(1), draws=env.results.count(0), losses=env.results.count(-1)
    )
