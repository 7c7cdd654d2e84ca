"""Small models of every kind that the built-in networks make, for tests that run them in other languages."""

import functools
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import onnx
from gymnasium import spaces as gym

from relayrl_core import Head, Layout, load_model, train

AWKWARD_NAMES = [
    "*/ oops /*",
    "line\nbreak",
    "tri??/",
    "back\\",
    "para\u2028graph\u0085",
    "</script>@name@",
    "é",
]
VECTOR = gym.Box(-5, 5, (5,))
EVERY_LEAF = {
    "choice": gym.Discrete(4, start=-1),
    "grid": gym.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    "flags": gym.MultiBinary(3),
    "double": gym.Box(-3, 7, (2, 2), np.float64),
    "whole": gym.Box(-4, 9, (2,), np.int32),
    "bytes": gym.Box(0, 255, (3,), np.uint8),
    "one": gym.Box(1, 2, ()),
}


def _ppo(normalize=True, **network):
    table = {"name": "ppo", "n_steps": 8, "batch_size": 8, "n_epochs": 1, "normalize_observations": normalize}
    return table | {"network": {"hidden": [18, 7], "activation": "tanh", "layer_norm": False} | network}


def _off_policy(name, activation, **keys):
    network = {"hidden": [16], "activation": activation, "layer_norm": name != "dqn"}
    return {"name": name, "learning_starts": 1000, "buffer_size": 1000, "network": network, **keys}


KINDS = {
    "plain": (VECTOR, gym.Discrete(3), _ppo(False, hidden=[64, 64]), False),
    "every_leaf": (
        gym.Dict(EVERY_LEAF | {"free": gym.Box(-np.inf, np.inf, (2,))}),
        gym.Dict(EVERY_LEAF | {"free": gym.Box(-np.inf, np.inf, (2,))}),
        _ppo(activation="gelu", layer_norm=True),
        True,
    ),
    "own_mask": (
        gym.Dict(action_mask=gym.MultiBinary(5), seen=VECTOR),
        gym.MultiDiscrete([2, 3]),
        _ppo(activation="silu", memory="gru", memory_size=6),
        True,
    ),
    "lstm": (
        gym.Discrete(6),
        gym.Box(-2, 1, (2,)),
        _ppo(activation="elu", memory="lstm", memory_size=5),
        False,
    ),
    "images": (
        gym.Tuple([gym.Box(0, 255, (2, 9, 10, 3), np.uint8), gym.Box(10, 200, (1, 2, 2), np.uint8), VECTOR]),
        gym.Discrete(2),
        _off_policy("dqn", "relu"),
        False,
    ),
    "awkward_names": (
        gym.Dict({name: gym.Box(-1, 1, (1,)) for name in AWKWARD_NAMES}),
        gym.Dict({name: gym.Box(0, 3, (2,)) for name in AWKWARD_NAMES} | {"\n*/": gym.Discrete(3)}),
        _off_policy("sac", "leaky_relu"),
        True,
    ),
    "robot": (
        gym.Dict(hidden=gym.Discrete(3), mode=gym.Discrete(2), seen=VECTOR),
        gym.Dict(a=gym.Box(-1, 3, (2,)), b=gym.Discrete(3, start=1), c=gym.Box(0, 1, ())),
        _ppo(privileged=["hidden"], history=3),
        True,
    ),
    "candidates": (
        gym.Dict(items=gym.Box(-3, 3, (4, 2, 2)), kind=gym.Discrete(3), seen=VECTOR),
        gym.Discrete(4, start=1),
        _ppo(candidates="items", layer_norm=True),
        True,
    ),
    "bandit": (VECTOR, gym.Discrete(3), {"name": "bandit"}, True),
    "td3": (VECTOR, gym.Box(-2, 2, (3,)), _off_policy("td3", "relu", normalize_observations=False), False),
}
"""Each one's observation space, action space and `[algorithm]`, and whether it is trained with masks."""


def draw(space, rng):
    """A sample. Its bounded numbers are uniform, and the others normal."""
    space.seed(int(rng.integers(1 << 30)))
    value = space.sample()
    if isinstance(space, gym.Dict) and "action_mask" in space.spaces:
        value["action_mask"][..., [0, -1]] = 1
    return value


def draw_mask(action_space, rng):
    """It allows about half of the options, and the first or, by turns, the last of each choice."""
    head = Head(Layout(action_space))
    mask = rng.random(head.logits) < 0.5
    for number, group in enumerate(head.groups):
        mask[group.stop - 1 if number % 2 else group.start] = True
    return mask


def flat(layout, value):
    """A value's leaves end to end."""
    return np.concatenate([np.ravel(part) for part in layout.split(value).values()], dtype=np.float64)


class _Samples(gymnasium.Env):
    def __init__(self, observation_space, action_space, masked):
        self.observation_space, self.action_space, self._masked = observation_space, action_space, masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        info = {"action_mask": draw_mask(self.action_space, self.np_random)} if self._masked else {}
        return draw(self.observation_space, self.np_random), info

    def step(self, action):
        observation, info = self.reset()
        return observation, self.np_random.random(), False, False, info


def edit_graph(model, edit):
    """The model after `edit` has changed its ONNX graph in place."""
    file = onnx.load_from_string(model.data)
    edit(file.graph)
    return load_model(file.SerializeToString(), metadata=model.metadata.to_json())


def _shake(graph):
    """A few steps leave the outputs near zero and the biases at zero, which would hide mistakes."""
    rng = np.random.default_rng(0)
    for tensor in graph.initializer:
        if tensor.name.startswith(("layer", "encoder", "log_std")):
            array = onnx.numpy_helper.to_array(tensor)
            spread = 0.3 if array.ndim == 1 else array[0].size ** -0.5
            shaken = (array + rng.normal(0, spread, array.shape)).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(shaken, tensor.name))


def make_model(observation_space, action_space, algorithm, masked):
    with tempfile.TemporaryDirectory() as folder:
        config = {"run": {"steps": 8, "seed": 0}, "env": {"count": 1}, "algorithm": algorithm}
        report = train(
            config, Path(folder, "run"), env=lambda: _Samples(observation_space, action_space, masked)
        )
        return edit_graph(load_model(report.model), _shake)


@functools.cache
def model_of(kind):
    return make_model(*KINDS[kind])
