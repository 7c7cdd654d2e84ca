import re
from importlib import import_module

import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import ConfigError, Context, Spaces, Task

BOX, FREE, CHOICE = gym.Box(-1, 1, (1,)), gym.Box(-np.inf, np.inf, (1,)), gym.Discrete(2)
SPACES = [BOX, FREE, gym.Box(0, np.inf, (1,)), gym.Box(-1e38, 1e38, (1,)), CHOICE, gym.MultiBinary(2)]
SPACES += [gym.Tuple(parts) for parts in ([CHOICE, BOX], [CHOICE, FREE], [CHOICE, CHOICE, BOX])]


def build(name, action):
    plugin = import_module(f"relayrl_algo_{name}")
    (offer,) = (each for each in plugin.relayrl_algorithms() if each.name == name)
    config = offer.config() if name == "ppo" else offer.config(buffer_size=10)
    return offer.build(config, Context(task=Task({"agent": Spaces(BOX, action)})))


@pytest.mark.parametrize("action", SPACES, ids=str)
def test_a_refusal_advises_algorithms_that_take_the_space(action):
    refusals = {}
    for name in ("dqn", "td3", "sac", "ppo"):
        try:
            build(name, action)
        except ConfigError as error:
            refusals[name] = set(re.findall(r'"(dqn|td3|sac|ppo)"', str(error)))
    assert refusals
    for advised in refusals.values():
        assert advised
        assert not advised & refusals.keys()
