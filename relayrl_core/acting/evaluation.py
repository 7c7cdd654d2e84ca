"""Scores a policy by playing whole episodes."""

import logging
import statistics
from collections.abc import Callable, Mapping

import attrs

from relayrl_core.acting.collector import Collector
from relayrl_core.data.batch import Experience
from relayrl_core.errors import InputError
from relayrl_core.model.backend import Backend
from relayrl_core.model.model import Model
from relayrl_core.plugins.environment import Environment

_STEPS_HELD = 256
_STEPS_TO_WARN = 400 * _STEPS_HELD
_log = logging.getLogger("relayrl")


@attrs.frozen
class Evaluation:
    episodes: int
    mean_return: float
    """With several agents, the mean per agent."""
    std_return: float


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, at least {least}.")


def play(
    collector: Collector, copies: int, episodes: int, deliver: Callable[[Experience], object]
) -> Evaluation:
    """Gives each copy its share of the episodes: the first to end would be the shortest."""
    owed = [(episodes + index) // copies for index in range(copies)]
    returns: list[float] = []
    unended = 0
    while any(owed):
        ended: list[int] = []
        try:
            for _ in range(_STEPS_HELD):
                if ended := collector.step().tolist():
                    break
        finally:
            deliver(experience := collector.take())
        unended = 0 if ended else unended + _STEPS_HELD
        if unended == _STEPS_TO_WARN:
            _log.warning(
                "No episode has ended in %d steps, and the evaluation waits for one. If this policy can play "
                "for ever, give the environment a time limit, such as env.kwargs.max_episode_steps.",
                unended,
            )
        for copy, earned in zip(ended, experience.returns, strict=True):
            if owed[copy]:
                owed[copy] -= 1
                returns.append(earned)
    return Evaluation(episodes, statistics.fmean(returns), statistics.pstdev(returns))


def start_playing(models: Mapping[str, Model], backend: Backend, env: Environment, seed: int) -> Collector:
    """For an environment of one copy, and the best action."""
    collector = Collector(env, backend, None)
    collector.use(models)
    collector.reset([seed])
    return collector


def score(
    models: Mapping[str, Model], backend: Backend, env: Environment, episodes: int, seed: int
) -> Evaluation:
    return play(start_playing(models, backend, env, seed), 1, episodes, lambda _: None)
