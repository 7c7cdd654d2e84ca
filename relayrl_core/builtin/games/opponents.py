"""An environment in which other models, or chance, take all seats but one."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_core import (
    Columns,
    ConfigError,
    Environment,
    Floats,
    Head,
    Integers,
    Model,
    Outcome,
    Task,
    View,
    assign_policies,
    make_backend,
    take_rows,
)


class Opponent:
    """Samples its moves, or every game would be the same. Without `models`, it plays a random allowed move."""

    def __init__(self, task: Task, models: Mapping[str, Model] | None, backend: str | None) -> None:
        self._heads = {agent: Head(spaces.actions) for agent, spaces in task.agents.items()}
        names = assign_policies(task.agents, models) if models else {}
        self._policies = {
            agent: models[name].open_for(make_backend(backend, models[name]), task, [agent])
            for agent, name in names.items()
            if models
        }

    def choose(
        self, agent: str, view: View, rows: Integers, memories: list[Any], rng: np.random.Generator
    ) -> Columns:
        """The actions for the given `rows` of the view. The same rows of `memories` are updated in place."""
        observations, masks = take_rows(view.observations, rows), take_rows(view.masks, rows)
        if (policy := self._policies.get(agent)) is None:
            return self._heads[agent].random_actions(len(rows), masks, rng)
        fresh = np.zeros(policy.memory_size, np.float32)
        memory = (
            np.array([fresh if memories[row] is None else memories[row] for row in rows])
            if len(fresh)
            else None
        )
        step = policy.decide(observations, masks, rng, memory)
        for row, kept in zip(rows, () if step.memory is None else step.memory, strict=False):
            memories[row] = kept
        return step.actions


@attrs.define
class _Game:
    seat: int
    opponent: Opponent | None
    """None if the collector plays every seat."""


def _judge(earned: Floats, seat: int) -> float:
    """1 for a win, 0 for a draw and -1 for a loss. Teammates who earn the most all win, unless everyone ties."""
    if earned[seat] < earned.max():
        return -1.0
    return float(earned[seat] > earned.min())


def check_players(task: Task) -> None:
    if len(task.agents) < 2:
        raise ConfigError("An opponent needs a game of several players, but the environment has one agent.")


class Opposed:
    """The collector gets only the steps and rewards of its own seats. `draw` gives each game's seat and opponent."""

    def __init__(self, env: Environment, draw: Callable[[], tuple[int, Opponent | None]], seed: int) -> None:
        check_players(env.task)
        self._env, self._draw, self._rng, self.task = env, draw, np.random.default_rng(seed), env.task
        self.results: list[float] = []
        """The result of each game against an opponent: 1 for a win, 0 for a draw and -1 for a loss."""

    @classmethod
    def by(
        cls, env: Environment, models: Mapping[str, Model] | None, backend: str | None, seed: int
    ) -> "Opposed":
        """The opponent plays these models, or with None random moves. The collector takes each seat in turn."""
        seats, opponent = itertools.cycle(range(len(env.task.agents))), Opponent(env.task, models, backend)
        return cls(env, lambda: (next(seats), opponent), seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        copies, agents = len(seeds), self.task.agents
        self._games: list[Any] = [None] * copies
        self._earned: Floats = np.zeros((len(agents), copies), np.float32)
        self._own = np.ones((len(agents), copies), bool)
        self._memories: dict[str, list[Any]] = {agent: [None] * copies for agent in agents}
        for copy in range(copies):
            self._begin(copy)
        self._views = dict(self._env.reset(seeds))
        return {agent: self._seen(seat, self._views[agent]) for seat, agent in enumerate(agents)}

    def _begin(self, copy: int) -> None:
        game = self._games[copy] = _Game(*self._draw())
        self._earned[:, copy], self._own[:, copy], self._own[game.seat, copy] = 0, game.opponent is None, True
        for memories in self._memories.values():
            memories[copy] = None

    def _seen(self, seat: int, view: View) -> View:
        return attrs.evolve(view, active=self._own[seat] & (True if view.active is None else view.active))

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        agents, own = list(self.task.agents), self._own.copy()
        outcomes = self._env.step(
            {agent: self._with_opponents(seat, agent, actions[agent]) for seat, agent in enumerate(agents)}
        )
        self._earned += [outcomes[agent].rewards for agent in agents]
        for copy in np.flatnonzero(outcomes[agents[0]].over):
            if (game := self._games[copy]).opponent is not None:
                self.results.append(_judge(self._earned[:, copy], game.seat))
            self._begin(int(copy))
        self._views = {agent: outcomes[agent].following for agent in agents}
        return {
            agent: attrs.evolve(
                outcome := outcomes[agent],
                rewards=outcome.rewards * own[seat],
                resolved=None if outcome.resolved is None else outcome.resolved & own[seat],
                infos={copy: info for copy, info in (outcome.infos or {}).items() if own[seat, copy]},
                following=self._seen(seat, outcome.following),
            )
            for seat, agent in enumerate(agents)
        }

    def _with_opponents(self, seat: int, agent: str, chosen: Columns) -> Columns:
        view = self._views[agent]
        actions = {path: c.copy() for path, c in chosen.items()}
        turns = dict[Opponent, list[int]]()
        to_move = ~self._own[seat] & (True if view.active is None else view.active)
        for copy in np.flatnonzero(to_move).tolist():
            turns.setdefault(self._games[copy].opponent, []).append(copy)
        for opponent, rows in turns.items():
            moves = opponent.choose(agent, view, np.array(rows), self._memories[agent], self._rng)
            for path, column in moves.items():
                actions[path][rows] = column
        return actions

    def take_metrics(self) -> dict[str, list[float]]:
        wins, self.results = [float(result > 0) for result in self.results], []
        own: Any = getattr(self._env, "take_metrics", dict)()
        return {**own, "win_rate": wins} if wins else dict(own)

    def close(self) -> None:
        self._env.close()
