"""Small values that NumPy would make into huge arrays."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, InputError, load_model
from tests.tasks import linear_onnx

TEXT = ["a" * 5000] + [0] * 5000
ABSURD = {
    "text": TEXT,
    "bytes": [b"a" * 20_000] + [0] * 5000,
    "nested text": [[each] for each in TEXT],
    "text in an array": [np.array(TEXT[0]), *TEXT[1:]],
    "shared rows": [[0] * 4000] * 4000,
    "shared arrays": [np.zeros(4000)] * 4000,
    "broadcast": np.broadcast_to(0.0, (4000, 4000)),
    "range": range(16_000_000),
    "nulls": [None] * 200_000,
}


@pytest.mark.parametrize("name", ABSURD)
def test_they_are_refused_in_little_memory(name):
    bad, good = ABSURD[name], [0.0] * 4
    with Agent(model=load_model(linear_onnx()), action_space=gym.Discrete(2)) as agent:
        actor = agent.new_actor()
        calls = {
            "observation": lambda: actor.request_action(bad),
            "mask": lambda: actor.request_action(good, bad),
            "reward": lambda: actor.request_action(good, None, bad),
        }
        tracemalloc.start()
        try:
            for field, call in calls.items():
                with pytest.raises(InputError, match=field):
                    call()
            with pytest.raises(InputError, match="observation"):
                agent.request_actions([actor], [bad])
            assert tracemalloc.get_traced_memory()[1] < 20e6
        finally:
            tracemalloc.stop()
