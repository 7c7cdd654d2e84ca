"""Small environments and models whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper


class Counter(gymnasium.Env):
    """The observation counts the episode's steps, in a buffer that is reused. Step n earns n."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, truncate=False, nan_at=None, nan_in="reward"):
        self.length, self.truncate, self.nan_at, self.nan_in = length, truncate, nan_at, nan_in
        self.buffer, self.total = np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        self.total += 1
        reward, over = float(self.buffer[0]), self.buffer[0] >= self.length
        if self.total == self.nan_at:
            if self.nan_in == "reward":
                reward = float("nan")
            else:
                self.buffer[0] = np.nan
        return self.buffer, reward, over and not self.truncate, over and self.truncate, {}


class Words(gymnasium.Env):
    observation_space = spaces.Dict({"note": spaces.Text(5)})
    action_space = spaces.Discrete(2)


def linear_onnx(offset=0.0, inputs=4, outputs=2):
    """A model from elsewhere, whose output is its first inputs plus `offset`."""
    weights = [
        numpy_helper.from_array(np.eye(inputs, outputs, dtype=np.float32), "w"),
        numpy_helper.from_array(np.full(outputs, offset, np.float32), "b"),
    ]
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["obs", "w", "b"], ["out"])],
        "linear",
        [helper.make_tensor_value_info("obs", TensorProto.FLOAT, [None, inputs])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [None, outputs])],
        weights,
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    ).SerializeToString()


def small_run(steps=512, **tables):
    config = {
        "run": {"steps": steps},
        "env": {"id": "CartPole-v1", "count": 4},
        "algorithm": {
            "name": "ppo",
            "n_steps": 32,
            "batch_size": 64,
            "n_epochs": 2,
            "network": {"hidden": [8]},
        },
    }
    return config | {k: config.get(k, {}) | v if isinstance(v, dict) else v for k, v in tables.items()}
