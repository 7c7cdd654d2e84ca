"""The table `[algorithm]` for DQN. Names and defaults are Stable-Baselines3's."""

import attrs

from relayrl_core import Schedule, setting, within
from relayrl_nets import NetworkConfig, ReplayConfig


@attrs.frozen(kw_only=True)
class DqnConfig(ReplayConfig):
    learning_rate: Schedule = setting(Schedule.constant(1e-4), "Adam's step size.", within(0))
    batch_size: int = setting(32, "Steps in a minibatch.", within(1, 1 << 20))
    train_freq: int = setting(4, "Steps of each environment copy between updates.", within(1))
    tau: float = setting(1.0, "How far the target network moves to the network.", within(high=1, above=0))
    target_update_interval: int = setting(10_000, "Environment steps between those moves.", within(1))
    exploration_initial_eps: float = setting(1.0, "The first share of uniform actions.", within(0, 1))
    exploration_final_eps: float = setting(0.05, "The last share of uniform actions.", within(0, 1))
    exploration_fraction: float = setting(0.1, "The share of `run.steps` over which it falls.", within(0, 1))
    exploration_steps: int = setting(5000, "Without `run.steps`, the steps over which it falls.", within(0))
    max_grad_norm: float = setting(10.0, "The limit on the gradient's norm.", within(above=0))
    adam_eps: float = setting(1e-8, "What Adam adds to its denominator.", within(above=0))
    double: bool = setting(False, "The network chooses the next action, and the target network values it.")
    dueling: bool = setting(False, "Learn a state's value and each action's advantage apart.")
    n_quantiles: int | None = setting(
        None, "Quantiles to learn of each value, as in QR-DQN. By default one mean.", within(1, 1024)
    )
    network: NetworkConfig = setting(NetworkConfig(activation="relu"), "The Q-network.")
