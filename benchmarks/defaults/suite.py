"""The tasks, their targets, and what RL Zoo has for each.

RL Zoo's settings are those for PPO in `hyperparams/ppo.yml` of rl_zoo3 2.9.2. Its scores are PPO's in the
repository's `benchmark.md`, each of one seed, and of LunarLander's version 2 and MuJoCo's version 3.
"""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Zoo:
    score: float
    steps: int
    copies: int = 1
    normalize: bool = True
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """A rate given as a pair is a linear schedule. An `activation_fn` is given by its name in `torch.nn`."""


@dataclasses.dataclass(frozen=True)
class Task:
    env: str
    steps: int
    target: float
    episodes: int
    """How many a score is the mean of."""
    zoo: Zoo | None = None


_WIDE = {"log_std_init": -2, "ortho_init": False, "activation_fn": "ReLU", "net_arch": [256, 256]}
_LANDER = {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
_CARTPOLE = {
    "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
    "learning_rate": (1e-3, 0.0), "clip_range": (0.2, 0.0),
}  # fmt: skip
_ACROBOT = {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}
_CAR = {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4}
_PENDULUM = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}
_CONTINUOUS_CAR = {
    "batch_size": 256, "n_steps": 8, "gamma": 0.9999, "learning_rate": 7.77e-5, "ent_coef": 0.00429,
    "clip_range": 0.1, "gae_lambda": 0.9, "max_grad_norm": 5, "vf_coef": 0.19, "use_sde": True,
    "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False},
}  # fmt: skip
_BIPEDAL = {"gamma": 0.999, "clip_range": 0.18}
_CHEETAH = {
    "n_steps": 512, "gamma": 0.98, "learning_rate": 2.0633e-5, "ent_coef": 0.000401762, "clip_range": 0.1,
    "n_epochs": 20, "gae_lambda": 0.92, "max_grad_norm": 0.8, "vf_coef": 0.58096, "policy_kwargs": _WIDE,
}  # fmt: skip
_HOPPER = {
    "batch_size": 32, "n_steps": 512, "gamma": 0.999, "learning_rate": 9.80828e-5, "ent_coef": 0.00229519,
    "n_epochs": 5, "gae_lambda": 0.99, "max_grad_norm": 0.7, "vf_coef": 0.835671, "policy_kwargs": _WIDE,
}  # fmt: skip
_WALKER = {
    "batch_size": 32, "n_steps": 512, "learning_rate": 5.05041e-5, "ent_coef": 0.000585045, "clip_range": 0.1,
    "n_epochs": 20, "max_grad_norm": 1, "vf_coef": 0.871923,
}  # fmt: skip
_MILLION, _PLANTS = 1_000_000, "benchmarks.defaults.plants:"

SUITE = {
    "cartpole": Task("CartPole-v1", 50_000, 500, 50, Zoo(500, 100_000, 8, False, _CARTPOLE)),
    "acrobot": Task("Acrobot-v1", 200_000, -78, 100, Zoo(-73.5, _MILLION, 16, True, _ACROBOT)),
    "mountain-car": Task("MountainCar-v0", 500_000, -110, 100, Zoo(-110.4, _MILLION, 16, True, _CAR)),
    "pendulum": Task("Pendulum-v1", 15_000, -160, 300, Zoo(-172.2, 100_000, 4, False, _PENDULUM)),
    "mountain-car-continuous": Task(
        "MountainCarContinuous-v0", 50_000, 92, 25, Zoo(88.3, 20_000, 1, True, _CONTINUOUS_CAR)
    ),
    "lander": Task("LunarLander-v3", 500_000, 265, 50, Zoo(242.1, _MILLION, 16, False, _LANDER)),
    "lander-continuous": Task(
        "LunarLanderContinuous-v3", 200_000, 250, 50, Zoo(270.9, _MILLION, 16, False, _LANDER)
    ),
    "bipedal": Task("BipedalWalker-v3", 500_000, 290, 15, Zoo(287.9, 5 * _MILLION, 32, True, _BIPEDAL)),
    "cheetah": Task("HalfCheetah-v5", 100_000, 7500, 10, Zoo(5819, _MILLION, settings=_CHEETAH)),
    "hopper": Task("Hopper-v5", 100_000, 2700, 10, Zoo(2410, _MILLION, settings=_HOPPER)),
    "walker": Task("Walker2d-v5", 100_000, 3500, 10, Zoo(3479, _MILLION, settings=_WALKER)),
    "ant": Task("Ant-v5", 100_000, 2000, 10, Zoo(1327, _MILLION)),
    # These two have Gymnasium's own thresholds for a solved task.
    "double-pendulum": Task("InvertedDoublePendulum-v5", 30_000, 9100, 10),
    "reacher": Task("Reacher-v5", 30_000, -3.75, 100),
    # A plant's target is 97% of the way from random actions to its hand-made controller.
    "boiler": Task(_PLANTS + "Boiler-v0", 20_000, -283, 50),
    "servo": Task(_PLANTS + "Servo-v0", 20_000, -1.94e-4, 50),
    "tanks": Task(_PLANTS + "Tanks-v0", 20_000, -4.98e8, 50),
    "warehouse": Task(_PLANTS + "Warehouse-v0", 100_000, 3.05e7, 50),
}
