"""One copy of a turn-based (AEC) environment, with the same interface as an `Episode` of a parallel one."""

from collections.abc import Mapping
from typing import Any

from pettingzoo import AECEnv

from relayrl_core import RelayError, read_result
from relayrl_env_pettingzoo.episode import Episode, Result


class Turns(Episode):
    """A player's step runs from its move to its next turn, and holds every reward that came between."""

    def reset(self, seed: int | None = None) -> None:
        self.env.reset(seed=seed)
        self.possible = self.possible or list(getattr(self.env, "possible_agents", self.env.agents))
        self._moved: set[Any] = set()
        """The players whose last move has no outcome yet."""
        self._early_rewards, self.last_infos = {}, {}
        self._advance([], False)
        if not self.live:
            raise RelayError(
                "The environment has no player to move after its reset. Set its `agents` in reset."
            )

    def step(self, actions: dict[Any, Any], truncate: bool = False) -> dict[Any, Result]:
        """Takes the `live` player's move. Gives a result for each player whose step has now ended."""
        ((mover, action),) = actions.items()
        env = self.env
        playing, had_unpaid = list(env.agents), self._has_unpaid_rewards()
        env.step(action)
        self._moved.add(mover)
        is_ending = not len(env.agents) or any(getattr(env, "terminations", {}).values())
        if (
            is_ending
            and not (had_unpaid or self._has_unpaid_rewards())
            and any(getattr(env, "rewards", {}).values())
        ):
            raise RelayError(
                "The game ended with `rewards` that last() does not give. Call _accumulate_rewards() in step, "
                "after setting them."
            )
        return self._advance(playing, truncate)

    def _has_unpaid_rewards(self) -> bool:
        """Whether last() still has rewards to give. If the game overrides last(), we must assume so."""
        waiting = getattr(self.env, "_cumulative_rewards", None)
        has_own_last = getattr(type(self.env.unwrapped), "last", AECEnv.last) is not AECEnv.last
        return waiting is None or has_own_last or any(waiting.values())

    def _advance(self, playing: list[Any], truncate: bool) -> dict[Any, Result]:
        """Steps past ended players to the next one to move. `playing` were in the game before the last move."""
        env, results, observations, infos = self.env, dict[Any, Result](), {}, {}
        self.live, gone = [], set()
        while len(env.agents) and not self.live:
            agent = env.agent_selection
            if agent not in self.possible:
                raise RelayError(f"The agent {agent} is not in the environment's possible_agents. Add it.")
            if agent in gone:
                raise RelayError(
                    f"{agent} stays in `agents` after it has ended. Call _was_dead_step in step."
                )
            observations[agent], *result, infos[agent] = env.last()
            reward, terminated, truncated = read_result(*result)
            self._settle(agent, Result(reward, terminated, truncated), results, infos[agent])
            if terminated or truncated:
                gone.add(agent)
                env.step(None)
            else:
                self.live = [agent]
        if truncate:
            for agent in results.keys() & self.live:
                results[agent] = Result(results[agent].reward, truncated=True)
            self.live = []
        for agent in playing:
            if agent not in env.agents and agent not in gone:
                infos[agent] = env.infos.get(agent)
                self._settle(agent, self._dropped(agent), results, infos[agent])
        # If the game is over, cut off the players who still wait for their move's outcome.
        for agent in [] if self.live else list(self._moved):
            observations[agent], infos[agent] = env.observe(agent), env.infos[agent]
            reward = read_result(env._cumulative_rewards[agent], False, False)[0]
            self._settle(agent, Result(reward, truncated=True), results, infos[agent])
        self._observe({agent: seen for agent, seen in observations.items() if seen is not None}, infos)
        return results

    def _dropped(self, agent: Any) -> Result:
        """For a player that was taken out of `agents` with no last turn in which to collect its reward."""
        env = self.env
        reward = env._cumulative_rewards.get(agent, env.rewards.get(agent, 0.0))
        reward, terminated, truncated = read_result(
            reward, env.terminations.get(agent), env.truncations.get(agent)
        )
        return Result(reward, terminated or not truncated, truncated)

    def _settle(self, agent: Any, result: Result, results: dict[Any, Result], info: Any) -> None:
        reward = result.reward + self._early_rewards.pop(agent, 0.0)
        if agent in self._moved:
            self._moved.remove(agent)
            results[agent] = Result(reward, result.terminated, result.truncated)
        elif result.terminated or result.truncated:  # It never moved, so this adds only to its return.
            results[agent] = Result(reward, counted=False)
        else:
            self._early_rewards[agent] = reward
        if (result.terminated or result.truncated) and isinstance(info, Mapping):
            self.last_infos[agent] = dict(info)
