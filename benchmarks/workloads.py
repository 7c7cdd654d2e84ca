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

    @property
    def activation(self) -> str:
        return "tanh" if self.algorithm == "ppo" else "relu"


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

RATES = {
    "ppo-small": Workload("ppo", "CartPole-v1", 8, _SMALL, warm_up=2048),
    "ppo-wide": Workload("ppo", "CartPole-v1", 64, _WIDE, warm_up=16_384),
    "sac": Workload("sac", "Pendulum-v1", 1, _SAC, (256, 256), warm_up=400),
    "ppo-lander": Workload("ppo", "LunarLander-v3", 8, _SMALL, warm_up=2048),
    "sac-cheetah": Workload("sac", "HalfCheetah-v5", 1, _SAC, (256, 256), warm_up=400),
}
WHOLE = Workload(
    "ppo", "CartPole-v1", 8, _SMALL | {"learning_rate": (1e-3, 0.0), "clip_range": (0.2, 0.0)}, steps=100_000
)
"""The same as examples/cartpole.toml."""
QUALITY = {
    "lander": Workload("ppo", "LunarLander-v3", 16, _LANDER, steps=1_000_000),
    "cheetah": Workload(
        "sac", "HalfCheetah-v5", 1, _SAC | {"learning_starts": 10_000}, (256, 256), steps=100_000
    ),
}
