"""Environments whose scores are known, and that are awkward in the ways that real ones are."""

import socket
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.tasks import Counter


class Walk(Counter):
    """Episodes of `length` steps, in which step n earns n. Every other one is a success."""

    def __init__(self, length=3, bonus=0.0):
        super().__init__(length)
        self.bonus, self.ended, self.info = bonus, 0, {}

    def reset(self, *, seed=None, options=None):
        self.info.clear()
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        seen, reward, over, _, _ = super().step(action)
        self.ended += bool(over)
        self.info.update(is_success=np.bool_(self.ended % 2), distance=seen * 10, deep={"bonus": self.bonus})
        return seen, reward + self.bonus, over, False, self.info


class Lives(gymnasium.Wrapper):
    """Ends an episode at every second step, and resets the game only when that is over."""

    over = True

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.over else (self.env.buffer, {})

    def step(self, action):
        seen, reward, self.over, _, info = self.env.step(action)
        return seen, reward, self.over or seen[0] % 2 == 0, False, info


class Endless(Counter):
    def __init__(self, marker=None):
        super().__init__()
        self.marker = marker

    def step(self, action):
        if self.marker:
            Path(self.marker).touch()
            time.sleep(600)
        return self.buffer, 1.0, False, False, {}


class OnePort(Counter):
    def __init__(self, port):
        super().__init__()
        self.line = socket.create_server(("127.0.0.1", port))

    def close(self):
        self.line.close()


class Goal(Counter):
    def __init__(self, goal=None, start=(0, 0)):
        super().__init__(1)
        self.earned = (goal == (1, 2)) + 2 * (start == (3, 4))

    def step(self, action):
        return self.buffer, self.earned, True, False, {}


class Painter(Counter):
    def __init__(self, kind, render_mode=None):
        super().__init__(4)
        self.kind = kind

    def render(self):
        level = (self.buffer[0] + 1) / 5
        return {
            "float": np.full((17, 21, 3), level),
            "large": np.full((17, 21, 4), level * 255, np.float32),
            "grey": np.full((17, 21), level),
            "channels_first": np.full((3, 17, 21), round(level * 255)),
        }[self.kind]


class Choice(Counter):
    """Earns its action."""

    action_space = spaces.Discrete(2)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, action, *rest


def _several(num_envs, mode, length=3):
    makers = [lambda: Walk(length, bonus=1.0)] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=gymnasium.vector.AutoresetMode(mode))


def _single(mode, length=3):
    return Walk(length)


if "TwoForms-v0" not in gymnasium.registry:
    gymnasium.register("TwoForms-v0", _single, vector_entry_point=_several, disable_env_checker=True)
