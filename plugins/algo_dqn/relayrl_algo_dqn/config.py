"""The table `[algorithm]` for DQN. Names and meanings are Stable-Baselines3's."""

from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from relayrl_core import setting, within
from relayrl_nets import TunedReplayConfig


@attrs.frozen(kw_only=True)
class DqnConfig(TunedReplayConfig):
    former_defaults: ClassVar[Mapping[str, Any]] = {
        **TunedReplayConfig.former_defaults,
        "learning_rate": 1e-4,
        "batch_size": 32,
        "train_freq": 4,
        "target_update_interval": 10_000,
        "exploration_final_eps": 0.05,
        "exploration_fraction": 0.1,
        "double": False,
        "network.hidden": [64, 64],
    }
    steps_per_minibatch: ClassVar[int] = 4

    tau: float = setting(1.0, "How far the target network moves to the network.", within(high=1, above=0))
    target_update_interval: int = setting(250, "Environment steps between those moves.", within(1))
    exploration_initial_eps: float = setting(1.0, "The first share of uniform actions.", within(0, 1))
    exploration_final_eps: float = setting(0.02, "The last share of uniform actions.", within(0, 1))
    exploration_fraction: float = setting(0.2, "The share of `run.steps` over which it falls.", within(0, 1))
    exploration_steps: int = setting(5000, "Without `run.steps`, the steps over which it falls.", within(0))
    max_grad_norm: float = setting(10.0, "The limit on the gradient's norm.", within(above=0))
    adam_eps: float = setting(1e-8, "What Adam adds to its denominator.", within(above=0))
    double: bool = setting(True, "The network chooses the next action, and the target network values it.")
    dueling: bool = setting(False, "Learn a state's value and each action's advantage apart.")
    n_quantiles: int | None = setting(
        None, "Quantiles to learn of each value, as in QR-DQN. By default one mean.", within(1, 1024)
    )
