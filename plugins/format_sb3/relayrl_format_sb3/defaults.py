"""Stable-Baselines3's defaults, for each key of `[algorithm]` whose default here is another."""

from typing import Any

_UNSCALED = {"normalize_observations": False, "normalize_rewards": False}
_REPLAY = _UNSCALED | {
    "learning_starts": 100,
    "batch_size": 256,
    "train_freq": 1,
    "gradient_steps": 1,
    "n_steps": 1,
}

SB3_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {
        **_UNSCALED,
        "learning_rate": 3e-4,
        "n_steps": 2048,
        "batch_size": 64,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "ent_coef": 0.0,
    },
    "dqn": {
        **_REPLAY,
        "learning_rate": 1e-4,
        "batch_size": 32,
        "train_freq": 4,
        "target_update_interval": 10_000,
        "exploration_final_eps": 0.05,
        "exploration_fraction": 0.1,
        "double": False,
    },
    "sac": {
        **_REPLAY,
        "learning_rate": 3e-4,
        "tau": 0.005,
        "ent_coef": "auto",
        "target_entropy": "auto",
        "policy_delay": 1,
        "batch_norm": False,
        "clipped_double_q": True,
        "recency": 0.0,
        "random_correlation": 0.0,
    },
    "td3": {**_REPLAY, "learning_rate": 1e-3, "tau": 0.005, "noise_std": 0.0, "random_correlation": 0.0},
}
