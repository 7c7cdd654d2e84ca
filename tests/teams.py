"""Small environments with several agents."""

import numpy as np
from gymnasium import spaces as gym
from pettingzoo import ParallelEnv


class Relay(ParallelEnv):
    """Four steps. `early` acts in the first two, `late` in the last two, and `anchor` in all.

    Each sees the time, in a space of its own, and step t pays t times the agent's rate. `late` is
    also paid in the step that brings it in.
    """

    def __init__(self, leaving="terminated", afterwards=0.0):
        self.metadata, self.possible_agents = {}, ["early", "late", "anchor"]
        self.leaving, self.afterwards = leaving, afterwards
        self.clock = np.zeros(1, np.float32)

    def observation_space(self, agent):
        return gym.Discrete(5) if agent == "late" else gym.Box(0, 4, (1,))

    def action_space(self, agent):
        return gym.Box(-1, 1, (2,)) if agent == "anchor" else gym.Discrete(2)

    def _see(self, agents):
        self.clock[0] = self.time  # One buffer, reused.
        return {agent: self.time if agent == "late" else self.clock for agent in agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "anchor"]
        return self._see(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.time += 1
        told = self.agents + (["late"] if self.time == 2 else [])
        rewards = {agent: self.time * {"early": 1, "late": 10, "anchor": 100}[agent] for agent in told}
        observations, terminated = self._see(told), dict.fromkeys(told, False)
        truncated = dict.fromkeys(told, self.time == 4)
        if self.time == 2:
            self.agents = ["late", "anchor"]
            terminated["early"], truncated["early"] = self.leaving == "terminated", self.leaving == "cut off"
            if self.leaving != "terminated":
                del observations["early"]
            if self.leaving == "dropped":
                del terminated["early"], truncated["early"]
        if self.time == 4:
            self.agents = []
            rewards |= {"early": self.afterwards} if self.afterwards else {}
        return observations, rewards, terminated, truncated, {}


class Guess(ParallelEnv):
    """One step, in which each agent earns 1 for naming a coin that it sees, or that only `state()` shows.

    With `bonus`, the first agent also earns that much for heads, and the others for tails.
    """

    def __init__(self, names=("player_0", "player_1"), shown=True, bonus=0.0):
        self.metadata, self.possible_agents = {}, list(names)
        self.shown, self.bonus, self.rng = shown, bonus, np.random.default_rng(0)

    def observation_space(self, agent):
        return gym.Box(-1, 1, (1,))

    def action_space(self, agent):
        return gym.Discrete(2)

    def state(self):
        return np.array([self.coin, 1 - self.coin])

    def _see(self):
        return dict.fromkeys(self.possible_agents, np.float32([(2 * self.coin - 1) * self.shown]))

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.coin, self.agents = int(self.rng.integers(2)), list(self.possible_agents)
        return self._see(), {}

    def step(self, actions):
        rewards = {
            agent: (action == self.coin) + self.bonus * (self.coin == (agent == self.possible_agents[0]))
            for agent, action in actions.items()
        }
        self.agents = []
        return self._see(), rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}


class Fenced(ParallelEnv):
    """Raises on a masked action. `seer` has its mask in the observation and `told` in the info."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["seer", "told"]

    def observation_space(self, agent):
        time = gym.Discrete(5)
        return gym.Dict({"observation": time, "action_mask": gym.MultiBinary(4)}) if agent == "seer" else time

    def action_space(self, agent):
        return gym.Discrete(4)

    def _see(self):
        self.mask = np.roll(np.int8([1, 1, 0, 0]), self.rng.integers(4))
        seen = {"seer": {"observation": self.time, "action_mask": self.mask}, "told": self.time}
        return {agent: seen[agent] for agent in self.agents}, {"told": {"action_mask": self.mask}}

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.time, self.agents = 0, list(self.possible_agents)
        return self._see()

    def step(self, actions):
        assert all(self.mask[action] for action in actions.values()), "a masked action"
        self.time += 1
        observations, infos = self._see()
        ended = {agent: self.time == (2 if agent == "seer" else 4) for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        return observations, dict(actions), ended, dict.fromkeys(actions, False), infos
