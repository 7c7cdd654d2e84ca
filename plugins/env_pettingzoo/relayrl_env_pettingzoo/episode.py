"""One copy of an environment: who is in its episode, and what each has earned."""

import logging
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core import RelayError

_log = logging.getLogger("relayrl")


@attrs.frozen
class Result:
    """What a step brought one agent."""

    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Episode:
    """Agents go by the environment's own ids, which need not be text."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observations: Mapping[Any, Any] = {}
        self.infos: Mapping[Any, Any] = {}
        self.live: list[Any] = []
        """Those who act next. With none, the episode is over."""
        self._left: set[Any] = set()
        self._early: dict[Any, float] = {}
        """Rewards that wait for their agent's first action."""
        self._warned = False

    def reset(self, seed: int | None = None) -> None:
        start = self.env.reset(seed=seed)
        if not (isinstance(start, tuple) and len(start) == 2):
            raise RelayError(
                "The environment's reset must return (observations, infos), as PettingZoo's does."
            )
        if any(self._early.values()) and not self._warned:
            self._warned = True
            _log.warning(
                "The environment rewarded %s in an episode without a step of theirs. Such rewards are left out.",
                ", ".join(str(agent) for agent, reward in self._early.items() if reward),
            )
        self.observations, self.infos = start
        self._left, self._early = set(), {}
        self._find_live(set())
        if not self.live:
            raise RelayError("The environment has no agent after its reset. Set its `agents` in reset.")

    def step(self, actions: dict[Any, Any]) -> dict[Any, Result]:
        """Takes an action for each of `live`."""
        returned = self.env.step(actions)
        if not (len(returned) == 5 and all(isinstance(part, Mapping) for part in returned)):
            raise RelayError(
                "The environment's step must return five dicts by agent: observations, rewards, "
                "terminations, truncations and infos."
            )
        self.observations, rewards, terminations, truncations, self.infos = returned
        acted = self.live
        self._find_live({a for flags in (terminations, truncations) for a, flag in flags.items() if flag})
        results, live = {}, set(self.live)
        for agent in acted:
            reward = float(rewards.get(agent, 0)) + self._early.pop(agent, 0.0)
            truncated = bool(truncations.get(agent))
            # An agent that is dropped without a word has no future either.
            terminated = bool(terminations.get(agent)) or not (agent in live or truncated)
            results[agent] = Result(reward, terminated, truncated)
        for agent in rewards.keys() - results.keys():
            if agent in self._left and agent not in live:
                results[agent] = Result(float(rewards[agent]))
            else:
                self._early[agent] = self._early.get(agent, 0.0) + float(rewards[agent])
        self._left = self._left.union(acted) - live
        return results

    def _find_live(self, ended: set[Any]) -> None:
        self.live = []
        for agent in self.env.agents:
            if agent not in self.env.possible_agents:
                raise RelayError(f"The agent {agent} is not in the environment's possible_agents. Add it.")
            # Some environments go on listing an agent that has left.
            if agent in ended or (agent in self._left and agent not in self.observations):
                continue
            if agent not in self.observations:
                raise RelayError(
                    f"The environment lists {agent} in its `agents`, but gave it no observation. "
                    "Give it one, or take it off the list."
                )
            self.live.append(agent)

    def mask(self, agent: Any) -> Any:
        info = self.infos.get(agent)
        return info.get("action_mask") if isinstance(info, Mapping) else None
