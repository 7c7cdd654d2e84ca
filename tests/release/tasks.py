"""The environments that the releases' runs name in their configs. They must stay as they are."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def _observation_space(kind):
    return {
        "vector": spaces.Box(-np.inf, np.inf, (3,)),
        "nested": spaces.Dict({"level": spaces.Discrete(3, start=1), "place": spaces.Box(-2, 6, (2,))}),
        "image": spaces.Dict({"camera": spaces.Box(0, 255, (2, 1, 2), np.uint8), "speed": spaces.Box(0, 1)}),
    }[kind]


def _action_space(kind):
    box = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))
    return {
        "discrete": spaces.Discrete(3),
        "multi": spaces.MultiDiscrete([2, 3]),
        "box": box,
        "hybrid": spaces.Tuple([spaces.Discrete(3), box]),
    }[kind]


def _reward(seen, observation, acts, action):
    return float(
        np.cos(spaces.flatten(seen, observation).sum() + spaces.flatten(acts, action).cumsum().sum())
    )


class Noise(gymnasium.Env):
    """Shows samples of its space. An episode terminates at random, or is truncated at its seventh step."""

    def __init__(self, observation="vector", action="discrete", masked=False):
        self.observation_space, self.action_space = _observation_space(observation), _action_space(action)
        self.masked = masked

    def _show(self):
        self.seen = self.observation_space.sample()
        mask = np.roll(np.int8([1, 1, 0]), self.np_random.integers(3))
        return self.seen, {"action_mask": mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.time = 0
        return self._show()

    def step(self, action):
        reward = _reward(self.observation_space, self.seen, self.action_space, action)
        self.time += 1
        seen, info = self._show()
        terminated = bool(self.np_random.random() < 0.1)
        return seen, reward, terminated, self.time == 7 and not terminated, info


class Team(ParallelEnv):
    """Two scouts with masked choices, and a pilot with continuous actions, for five steps."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["scout_0", "scout_1", "pilot"]
        self.parts = {
            agent: Noise("nested", "box") if agent == "pilot" else Noise(masked=True)
            for agent in self.possible_agents
        }

    def observation_space(self, agent):
        return self.parts[agent].observation_space

    def action_space(self, agent):
        return self.parts[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        shown = [
            part.reset(seed=None if seed is None else seed + index)
            for index, part in enumerate(self.parts.values())
        ]
        return tuple(dict(zip(self.agents, column, strict=True)) for column in zip(*shown, strict=True))

    def step(self, actions):
        self.time += 1
        results = {agent: self.parts[agent].step(action) for agent, action in actions.items()}
        seen, rewards, infos = ({agent: result[n] for agent, result in results.items()} for n in (0, 1, 4))
        if self.time == 5:
            self.agents = []
        return seen, rewards, dict.fromkeys(actions, False), dict.fromkeys(actions, self.time == 5), infos


class Duel(Team):
    """Two players with the same spaces, for self-play."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["left", "right"]
        self.parts = {agent: Noise(masked=True) for agent in self.possible_agents}


class Goals(Noise):
    """Follows Gymnasium's goal convention, for hindsight replay."""

    def __init__(self):
        super().__init__()
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(-1, 1, (1,)) for key in keys})

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)


class Film(Noise):
    """Shows its last two frames, which are just large enough for a replay to store each only once."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (2, 32, 32), np.uint8)
        self.seen = np.zeros((2, 32, 32), np.uint8)

    def _show(self):
        self.seen = np.stack([self.seen[1], np.full((32, 32), self.np_random.integers(256), np.uint8)])
        return self.seen, {}
