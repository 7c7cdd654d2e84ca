"""Separate environments, stepped one after another."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv

from relayrl_core import Columns, ConfigError, Head, Outcome, RelayError, Spaces, Task, View, stack_view
from relayrl_env_pettingzoo.config import StateSource
from relayrl_env_pettingzoo.episode import Episode, Result
from relayrl_env_pettingzoo.state import GlobalState
from relayrl_env_pettingzoo.turns import Turns


@contextlib.contextmanager
def _naming(agent: Any) -> Iterator[None]:
    try:
        yield
    except RelayError as cause:
        raise type(cause)(f"Agent {agent}: {cause}") from cause


class PettingZooCopies:
    """Resets a copy in the step in which its last agent leaves."""

    def __init__(self, envs: Sequence[Any], state: StateSource, seed: int) -> None:
        self.first = first = envs[0]
        self._turn_based = turn_based = isinstance(first, AECEnv)
        self._episodes = [(Turns if turn_based else Episode)(env) for env in envs]
        self._episodes[0].reset(seed)  # The agents, their spaces and state() may exist only after a reset.
        agents = self._episodes[0].possible
        for episode in self._episodes:
            episode.possible = agents
        self._truncating = False
        if not agents or len(set(map(str, agents))) < len(agents):
            raise ConfigError(
                f"Its possible_agents are {agents}. List every agent that may appear, each under its own name."
            )
        self._spaces: dict[Any, Spaces] = {}
        self._heads: dict[Any, Head] = {}
        for agent in agents:
            with _naming(agent):
                self._spaces[agent] = Spaces(first.observation_space(agent), first.action_space(agent))
                self._heads[agent] = Head(self._spaces[agent].actions)
        self._fillers = {a: s.observations.row(s.observations.zeros(1), 0) for a, s in self._spaces.items()}
        self._state = GlobalState(first, self._spaces, state, turn_based)
        self.task = Task({str(agent): spaces for agent, spaces in self._spaces.items()}, self._state.size)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        for episode, seed in zip(self._episodes, seeds, strict=True):
            episode.reset(seed)
        return {str(agent): view for agent, view in self._views().items()}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        episodes = self._episodes
        results = [
            episode.step(
                {a: self._spaces[a].actions.row(actions[str(a)], index) for a in episode.live},
                self._truncating,
            )
            for index, episode in enumerate(episodes)
        ]
        self._truncating = False
        reached = following = self._views()
        observed = {a: np.array([a in episode.observations for episode in episodes]) for a in self._spaces}
        over = np.array([not episode.live for episode in episodes])
        infos = {index: episodes[index].last_infos for index in np.flatnonzero(over).tolist()}
        if infos:
            for index in infos:
                episodes[index].reset()
            following = self._views()
        # In a turn-based game, a player without a result is still waiting for its next turn.
        outcomes, no_result = {}, Result(counted=not self._turn_based)
        for agent in self._spaces:
            own = [result.get(agent, no_result) for result in results]
            counted = np.array([result.counted for result in own])
            outcomes[str(agent)] = Outcome(
                rewards=np.array([result.reward for result in own], np.float32),
                terminated=np.array([result.terminated for result in own]),
                truncated=np.array([result.truncated for result in own]),
                over=over,
                reached=reached[agent],
                following=following[agent],
                observed=observed[agent],
                counted=None if self._turn_based else counted,
                resolved=counted if self._turn_based else None,
                infos={index: last[agent] for index, last in infos.items() if agent in last},
            )
        return outcomes

    def truncate_next(self) -> None:
        self._truncating = True

    def set_attributes(self, values: Mapping[str, float]) -> None:
        for episode in self._episodes:
            layers = [episode.env]
            while inner := next(filter(None, map(vars(layers[-1]).get, ("env", "aec_env"))), None):
                layers.append(inner)
            for name, value in values.items():
                # Set it on the innermost layer that has it: PettingZoo's wrappers forward reads, but not writes.
                if (owner := next((each for each in layers[::-1] if hasattr(each, name)), None)) is None:
                    raise ConfigError(
                        f'env.schedules.{name} cannot be set, since the environment has no attribute "{name}". '
                        "Check the name, or set it in the constructor."
                    )
                setattr(owner, name, value)

    def _views(self) -> dict[Any, View]:
        episodes, views = self._episodes, {}
        for agent, spaces in self._spaces.items():
            observations = [episode.observations.get(agent, self._fillers[agent]) for episode in episodes]
            with _naming(agent):
                view = stack_view(self._heads[agent], spaces, observations, [e.mask(agent) for e in episodes])
            view.active = np.array([agent in episode.live for episode in episodes])
            views[agent] = view
        for agent, states in self._state.read(episodes, views).items():
            views[agent].states = states
        return views

    def render(self) -> tuple[object, float]:
        env = self._episodes[0].env
        return env.render(), getattr(env, "metadata", {}).get("render_fps") or 30

    def close(self) -> None:
        for episode in self._episodes:
            getattr(episode.env, "close", bool)()
