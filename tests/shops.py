"""Small worlds in which the best candidate depends on the visitor."""

import gymnasium
import numpy as np
from gymnasium import spaces as gym

SPACES = {
    "observation": {"type": "Box", "low": -5, "high": 5, "shape": [2]},
    "candidate": {"type": "Box", "low": -5, "high": 5, "shape": [3]},
    "max_candidates": 20,
}


def visit(rng, count=None):
    """A visitor, and from 1 to 12 candidates."""
    count = count or int(rng.integers(1, 13))
    return rng.normal(size=2).astype(np.float32), rng.normal(size=(count, 3)).astype(np.float32)


def worth(visitor, candidates):
    """Each candidate's. Its last feature does not matter."""
    return candidates[:, :2] @ visitor


class Shelf(gymnasium.Env):
    """Choosing the candidate of most worth earns 1. About a quarter are forbidden, and hold nonsense."""

    def __init__(self, count=4, mask="observation"):
        self._count, self._mask = count, mask
        parts = {"items": gym.Box(-1e3, 1e3, (count, 3)), "visitor": gym.Box(-9, 9, (2,))}
        flags = {"action_mask": gym.MultiBinary(count)} if mask == "observation" else {}
        self.observation_space, self.action_space = gym.Dict(parts | flags), gym.Discrete(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        visitor, items = visit(self.np_random, self._count)
        allowed = self.np_random.random(self._count) < (0.75 if self._mask else 1)
        allowed[self.np_random.integers(self._count)] = True
        self.best = int(np.where(allowed, worth(visitor, items), -np.inf).argmax())
        items[~allowed] = 999
        flags = {"action_mask": allowed.astype(np.int8)}
        observation = {"items": items, "visitor": visitor}
        return (
            (observation | flags, {})
            if self._mask == "observation"
            else (observation, flags if self._mask else {})
        )

    def step(self, action):
        reward = float(action == self.best)
        observation, info = self.reset()
        return observation, reward, True, False, info
