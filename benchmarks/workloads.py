"""The work that every side does. Settings have Stable-Baselines3's names, which are also ours."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    copies: int
    settings: dict[str, Any]
    """A rate given as a pair is a linear schedule."""
    hidden: tuple[int, ...] = (64, 64)
    warm_up: int = 0
    """Steps that are left out of a rate."""
    steps: int = 10**9
    network: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Further keys of [algorithm.network]."""
    peers: tuple[str, ...] = ("sb3", "sbx")

    @property
    def is_atari(self) -> bool:
        return self.env.startswith("ale_py:")

    @property
    def activation(self) -> str:
        return self.network.get("activation", "tanh" if self.algorithm == "ppo" else "relu")


_SMALL = {
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "learning_rate": 1e-3,
}
_WIDE = _SMALL | {"n_steps": 128, "batch_size": 2048, "n_epochs": 4}
_SAC = {
    "batch_size": 256,
    "learning_starts": 100,
    "train_freq": 1,
    "gradient_steps": 1,
    "buffer_size": 100_000,
}
# The RL Zoo's tuned settings for LunarLander.
_LANDER = {
    "n_steps": 1024,
    "batch_size": 64,
    "n_epochs": 4,
    "gamma": 0.999,
    "gae_lambda": 0.98,
    "ent_coef": 0.01,
}

_PONG = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4, "ent_coef": 0.01}
_NATURE = {"hidden": (), "network": {"cnn": "nature", "share_encoder": True}, "peers": ("sb3",)}
_ALL = ("sb3", "sbx", "rltools")

# The RL Zoo's settings for CartPole, with epsilon at its last value.
_DQN = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_initial_eps": 0.04,
    "exploration_final_eps": 0.04,
}
_RECURRENT = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}

RATES = {
    "dqn": Workload("dqn", "CartPole-v1", 1, _DQN, (256, 256), warm_up=1500, peers=("sb3",)),
    "td3": Workload("td3", "Pendulum-v1", 1, _SAC, (400, 300), warm_up=400, peers=("sb3",)),
    "ppo-lstm": Workload(
        "ppo", "CartPole-v1", 8, _RECURRENT, warm_up=2048, network={"memory": "lstm"}, peers=("sb3",)
    ),
    "sac-small": Workload("sac", "Pendulum-v1", 1, _SAC | {"batch_size": 100}, warm_up=400, peers=_ALL),
    "ppo-pendulum": Workload(
        "ppo",
        "Pendulum-v1",
        4,
        {"n_steps": 1024, "batch_size": 256, "n_epochs": 2},
        warm_up=8192,
        network={"activation": "relu"},
        peers=_ALL,
    ),
    "pong": Workload("ppo", "ale_py:ALE/Pong-v5", 8, _PONG, warm_up=1024, **_NATURE),
    "ppo-small": Workload("ppo", "CartPole-v1", 8, _SMALL, warm_up=2048),
    "ppo-wide": Workload("ppo", "CartPole-v1", 64, _WIDE, warm_up=16_384),
    "sac": Workload("sac", "Pendulum-v1", 1, _SAC, (256, 256), warm_up=400),
    "ppo-lander": Workload("ppo", "LunarLander-v3", 8, _SMALL, warm_up=2048),
    "sac-cheetah": Workload("sac", "HalfCheetah-v5", 1, _SAC, (256, 256), warm_up=400),
}
GPU_RATES = {
    "pong-wide": Workload(
        "ppo", "ale_py:ALE/Pong-v5", 64, _PONG | {"batch_size": 2048}, warm_up=40_000, **_NATURE
    ),
}
"""Only on request, since a CPU takes half a minute for an update."""
WHOLE = Workload(
    "ppo", "CartPole-v1", 8, _SMALL | {"learning_rate": (1e-3, 0.0), "clip_range": (0.2, 0.0)}, steps=100_000
)
"""RL Zoo's whole run for CartPole."""
QUALITY = {
    "lander": Workload("ppo", "LunarLander-v3", 16, _LANDER, steps=1_000_000),
    "cheetah": Workload(
        "sac", "HalfCheetah-v5", 1, _SAC | {"learning_starts": 10_000}, (256, 256), steps=100_000
    ),
}
