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


class BitFlip(gymnasium.Env):
    """An action flips a bit, and each step costs 1 until all match a random goal."""

    def __init__(self, bits):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(bits), desired_goal=spaces.MultiBinary(bits)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.left = (
            self.np_random.integers(2, size=(2, self.bits), dtype=np.int8),
            self.bits,
        )
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}, {}

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(-1).astype(np.float32)

    def step(self, action):
        self.state[action] ^= 1
        self.left -= 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        seen = {"achieved_goal": self.state.copy(), "desired_goal": self.goal}
        return seen, reward, reward == 0, not self.left, {"is_success": reward == 0}


class Recall(gymnasium.Env):
    """The first observation shows one of two cues, and naming it at the last step pays. Option 2 is masked there."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

    def __init__(self, length=4, truncate=False):
        self.length, self.truncate = length, truncate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), self.length + int(self.np_random.integers(3))
        return np.float32([2 * self.cue - 1, 0]), {"action_mask": np.ones(3, bool)}

    def step(self, action):
        self.left -= 1
        over, cut = not self.left, self.truncate and bool(self.cue)
        info = {"action_mask": np.array([True, True, self.left != 1])}
        return (
            np.float32([0, self.left == 1]),
            float(over and action == self.cue),
            over and not cut,
            over and cut,
            info,
        )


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


# A constant rate and no normalisers, so that a model changes only by its gradient steps.
PLAIN_PPO = {
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "ent_coef": 0.0,
    "normalize_observations": False,
    "normalize_rewards": False,
}


def small_run(steps=512, **tables):
    config = {
        "run": {"steps": steps},
        "env": {"id": "CartPole-v1", "count": 4},
        "algorithm": {
            "name": "ppo",
            "n_steps": 32,
            "batch_size": 64,
            "n_epochs": 2,
            **PLAIN_PPO,
            "network": {"hidden": [8]},
        },
    }
    return config | {k: config.get(k, {}) | v if isinstance(v, dict) else v for k, v in tables.items()}
