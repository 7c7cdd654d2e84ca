"""Opens the environment that a config describes, and moves its attributes as a run goes on."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from relayrl_core.config.config import Config
from relayrl_core.config.tables import CopiesConfig
from relayrl_core.data.steps import View
from relayrl_core.errors import ConfigError
from relayrl_core.model.head import Head
from relayrl_core.plugins.driving import MakeEnv
from relayrl_core.plugins.environment import Environment, Outcome
from relayrl_core.plugins.registry import registry


def open_environment(config: Config, make: MakeEnv | None = None) -> Environment:
    """`make`, if given, stands in for `[env] id`."""
    env: Environment = registry().hook.relayrl_open_environment(config=config, make=make)
    return env


def give_cautions(env: Environment) -> None:
    """Logs the environment's `cautions`. A command calls this once, however many copies it opens."""
    for caution in getattr(env, "cautions", ()):
        logging.getLogger("relayrl").warning("%s", caution)


class Schedules:
    """Applies `[env.schedules]`. The first values are set at once, so that a bad schedule fails early."""

    def __init__(self, env: Environment, copies: CopiesConfig, progress: float = 0.0) -> None:
        self._env, self._schedules = env, copies.schedules
        self._values: dict[str, float] = {}
        if self._schedules and not hasattr(env, "set_attributes"):
            raise ConfigError(
                "env.schedules cannot be used: this provider cannot set attributes. Remove them."
            )
        self.advance(progress)

    def advance(self, progress: float) -> None:
        if (
            self._schedules
            and (values := {k: at(progress) for k, at in self._schedules.items()}) != self._values
        ):
            self._env.set_attributes(values)  # type: ignore[attr-defined]
            self._values = values


def random_steps(
    env: Environment, seeds: list[int]
) -> Iterator[tuple[Mapping[str, View], Mapping[str, Outcome]]]:
    """Resets, then takes random allowed actions for ever. Yields each step's views and outcomes."""
    rng = np.random.default_rng(0)
    heads = {agent: Head(spaces.actions) for agent, spaces in env.task.agents.items()}
    views = env.reset(seeds)
    while True:
        outcomes = env.step(
            {agent: head.random_actions(len(seeds), views[agent].masks, rng) for agent, head in heads.items()}
        )
        yield views, outcomes
        views = {agent: outcome.following for agent, outcome in outcomes.items()}
