"""The table `[algorithm]` for PPO, IPPO and MAPPO. Names and defaults are Stable-Baselines3's."""

import attrs

from relayrl_algo_ppo.sharing import check_names
from relayrl_core import Schedule, setting, within
from relayrl_nets import NetworkConfig


@attrs.frozen(kw_only=True)
class PpoConfig:
    learning_rate: Schedule = setting(Schedule.constant(3e-4), "Adam's step size.", within(0))
    n_steps: int = setting(2048, "Steps of each environment copy between updates.", within(1))
    batch_size: int = setting(64, "Steps in a minibatch.", within(1))
    n_epochs: int = setting(10, "Passes over the steps in an update.", within(1))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    gae_lambda: float = setting(0.95, "Lower gives advantages less variance and more bias.", within(0, 1))
    clip_range: Schedule = setting(
        Schedule.constant(0.2), "How far from 1 a probability ratio is rewarded for moving.", within(0)
    )
    clip_range_vf: Schedule | None = setting(
        None, "How far a value is rewarded for moving in an update. By default any way.", within(0)
    )
    ent_coef: Schedule = setting(Schedule.constant(0.0), "The weight of the entropy bonus.", within(0))
    vf_coef: float = setting(0.5, "The weight of the value loss.", within(0))
    max_grad_norm: float = setting(
        0.5, "The limit on the gradient's norm, over both networks.", within(above=0)
    )
    target_kl: float | None = setting(
        None, "End an update once a minibatch's KL divergence passes 1.5 times this.", within(above=0)
    )
    normalize_advantage: bool = setting(True, "Standardise the advantages of each minibatch.")
    log_std_init: float = setting(
        0.0, "The first log standard deviation of continuous actions, whose bounds are ±1.", within(-20, 5)
    )
    normalize_observations: bool = setting(
        False, "Standardise Box observations by running moments; clip them to ±10."
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running spread of the discounted return; clip them to ±10."
    )
    value_learning_rate: Schedule | None = setting(
        None, "The value network's step size, if not learning_rate.", within(0)
    )
    noise_correlation: float = setting(
        0.0, "How much of an actor's normal draw carries over to its next step.", within(0, 1)
    )
    critic_warmup_steps: int = setting(
        0, "After a start from a policy alone, the steps in which only the critic learns.", within(0)
    )
    max_version_lag: int = setting(
        1, "Steps from models more versions old than this are left out.", within(0)
    )
    network: NetworkConfig = setting(NetworkConfig(), "The policy network, and the separate value network.")


@attrs.frozen(kw_only=True)
class TeamConfig(PpoConfig):
    share_policies: bool = setting(True, "Agents with equal spaces share a policy.")
    policies: dict[str, str] = setting(
        attrs.Factory(dict), "A policy's name by agent. Other agents follow share_policies.", check_names
    )
