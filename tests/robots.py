"""Tasks in which a simulator knows more than the robot would."""

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from tests.teams import Guess

WITH_WIND = gym.Dict(place=gym.Box(-9, 9, (1,)), wind=gym.Box(-1, 1, (1,)))


class Drift(gymnasium.Env):
    """Hold a point at 0 against a wind that is new in each episode. Two places and the push between give the wind."""

    def __init__(self, discrete=False, length=12):
        self.observation_space, self.length, self.discrete = WITH_WIND, length, discrete
        self.action_space = gym.Discrete(5, start=-2) if discrete else gym.Box(-2, 2, (1,))

    def _see(self):
        return {"place": np.float32([self.place]), "wind": np.float32([self.wind])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.wind, self.time = self.np_random.uniform(-0.3, 0.3), self.np_random.uniform(-1, 1), 0
        return self._see(), {}

    def step(self, action):
        push = np.ravel(action)[0] * (0.5 if self.discrete else 1)
        self.place, self.time = float(np.clip(self.place + push + self.wind, -9, 9)), self.time + 1
        return self._see(), -abs(self.place), abs(self.place) == 9, self.time == self.length, {}


class Lottery(Drift):
    """One step, whose reward is the sum of both keys. Only a critic that sees both can foretell it."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1)
        return self._see(), {}

    def step(self, action):
        return self._see(), self.place + self.wind, True, False, {}


class TeamLottery(Guess):
    """Each agent earns a wind, which the state does not show. Only the first has it in its observation."""

    def observation_space(self, agent):
        return WITH_WIND if agent == "player_0" else WITH_WIND["place"]

    def _see(self):
        place = np.float32([self.coin])
        return {"player_0": {"place": place, "wind": np.float32([self.wind])}, "player_1": place}

    def reset(self, seed=None, options=None):
        self.wind = self.rng.uniform(-1, 1)
        return super().reset(seed)

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, {"player_0": self.wind, "player_1": float(self.coin)}, *rest
