"""One copy of an environment: who is in its episode, and what each has earned."""

import logging
from collections.abc import Mapping
from typing import Any

import attrs
from gymnasium import spaces

from relayrl_core import RelayError, read_result

_log = logging.getLogger("relayrl")


@attrs.frozen
class Result:
    """One agent's outcome of a step."""

    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    counted: bool = True
    """False if the agent took no step, as when it had already left. Its reward still adds to its return."""


class Episode:
    """Agents go by the environment's own ids, which need not be text."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observations: dict[Any, Any] = {}
        self.infos: Mapping[Any, Any] = {}
        self.live: list[Any] = []
        """The agents that act next. With none, the episode is over."""
        self._left: set[Any] = set()
        self._early_rewards: dict[Any, float] = {}
        """Rewards that wait for their agent's first action."""
        self.possible: list[Any] = []
        self.last_infos: dict[Any, Mapping[str, Any]] = {}
        """The last info of each agent that has left the episode."""
        self._masks: dict[Any, Any] = {}
        self._maybe_gone: set[Any] = set()
        """Agents flagged as ended, yet still in `env.agents`. One is back if the next step does not flag it."""
        self._empties_list = self._revives = False
        """Whether the environment has been seen to empty `agents`, and to bring an ended agent back."""
        self._warned = False

    def reset(self, seed: int | None = None) -> None:
        start = self.env.reset(seed=seed)
        if not (isinstance(start, tuple) and len(start) == 2):
            raise RelayError(
                "The environment's reset must return (observations, infos), as PettingZoo's does."
            )
        if any(self._early_rewards.values()) and not self._warned:
            self._warned = True
            _log.warning(
                "The environment rewarded %s in an episode without a step of theirs. Such rewards are left out.",
                ", ".join(str(agent) for agent, reward in self._early_rewards.items() if reward),
            )
        self.possible = self.possible or list(getattr(self.env, "possible_agents", self.env.agents))
        self._observe(*start)
        self._left, self._early_rewards, self._maybe_gone, self.last_infos = set(), {}, set(), {}
        self._find_live(set())
        if not self.live:
            raise RelayError(
                "The environment has no agent after its reset. Set its `possible_agents`, and its `agents` in reset."
            )

    def _observe(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        self.observations, self.infos, self._masks = dict(observations), infos, {}
        for agent, seen in observations.items():
            # PettingZoo's tutorial packs an observation with its mask, and gives only the observation's space.
            packed = isinstance(seen, Mapping) and "observation" in seen and agent in self.possible
            if packed and not isinstance(self.env.observation_space(agent), spaces.Dict):
                self.observations[agent], self._masks[agent] = seen["observation"], seen.get("action_mask")

    def step(self, actions: dict[Any, Any], truncate: bool = False) -> dict[Any, Result]:
        """Takes an action for each of `live`. With `truncate`, the episode ends with this step."""
        returned = self.env.step(actions)
        if not (len(returned) == 5 and all(isinstance(part, Mapping) for part in returned)):
            raise RelayError(
                "The environment's step must return five dicts by agent: observations, rewards, "
                "terminations, truncations and infos."
            )
        observations, *parts, infos = returned
        self._observe(observations, infos)
        given = {
            agent: read_result(parts[0].get(agent, 0.0), parts[1].get(agent), parts[2].get(agent))
            for agent in self.possible
        }
        ended = {agent for agent, (_, *flags) in given.items() if any(flags)}
        stayed_away = {a for a in self._maybe_gone if a in ended or a not in self.observations}
        self._revives |= stayed_away != self._maybe_gone
        acted = [agent for agent in self.live if agent not in stayed_away]
        self._left = self._left.union(acted)
        self._find_live(ended)
        if truncate or (self.live and all(given[agent][2] for agent in self.live)):
            self.live = []
        results, live = {}, set(self.live)
        for agent, (reward, terminated, truncated) in given.items():
            if agent in acted:
                truncated |= truncate and not terminated
                # An agent that the environment drops without setting a flag counts as terminated.
                terminated |= not (agent in live or truncated)
                results[agent] = Result(reward + self._early_rewards.pop(agent, 0.0), terminated, truncated)
                if (terminated or truncated) and isinstance(info := infos.get(agent), Mapping):
                    self.last_infos[agent] = dict(info)
            elif agent in stayed_away or (agent in self._left and agent not in live):
                results[agent] = Result(reward, counted=False)
            elif reward:
                self._early_rewards[agent] = self._early_rewards.get(agent, 0.0) + reward
        self._left -= live - self._maybe_gone
        return results

    def _find_live(self, ended: set[Any]) -> None:
        acting, self.live = [agent for agent in self.live if agent not in self._maybe_gone], []
        self._empties_list |= not len(self.env.agents)
        for agent in self.env.agents:
            if agent not in self.possible:
                raise RelayError(f"The agent {agent} is not in the environment's possible_agents. Add it.")
            # Some environments go on listing an agent that has left.
            if agent not in self.observations and (agent in ended or agent in self._left - set(acting)):
                continue
            if agent not in self.observations:
                raise RelayError(
                    f"The environment lists {agent} in its `agents`, but gave it no observation. "
                    "Give it one, or take it off the list."
                )
            self.live.append(agent)
        if ended.issuperset(self.live) and not (self._empties_list or self._revives):
            self.live = []
        self._maybe_gone = set() if self._revives else ended.intersection(self.live)

    def mask(self, agent: Any) -> Any:
        info = self.infos.get(agent)
        return self._masks.get(agent, info.get("action_mask") if isinstance(info, Mapping) else None)
