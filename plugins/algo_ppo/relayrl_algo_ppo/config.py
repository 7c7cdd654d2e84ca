"""The table `[algorithm]` for PPO, IPPO and MAPPO. Names and meanings are Stable-Baselines3's."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import attrs

from relayrl_algo_ppo.sharing import check_names
from relayrl_core import Context, Schedule, setting, within
from relayrl_nets import NetworkConfig, falling_rate, fill_in, settings_of

_SHORTEST_ROLLOUT, _ROLLOUT_WITHOUT_END = 128, 1024
_FEWEST_STEPS_A_COPY = 16  # With fewer, an advantage is little but the critic's own guess.
_FEWEST_MINIBATCHES, _MOST_MINIBATCHES, _SMALLEST_MINIBATCH = 4, 64, 64


@attrs.frozen(kw_only=True)
class PpoConfig:
    """Keys that are None wait for `settled`."""

    former_defaults: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 3e-4,
        "n_steps": 2048,
        "batch_size": 64,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "ent_coef": 0.0,
        "normalize_observations": False,
        "normalize_rewards": False,
    }
    weights_depend_on: ClassVar[tuple[str, ...]] = ("normalize_observations", "normalize_rewards")
    settings_of = staticmethod(settings_of)

    learning_rate: Schedule = setting(None, "Adam's step size. By default 2e-3, falling to 0.", within(0))
    n_steps: int = setting(
        None,
        "Steps of each environment copy between updates. By default it follows `run.steps` and `env.count`.",
        within(1),
    )
    batch_size: int = setting(None, "Steps in a minibatch. By default a quarter of a rollout.", within(1))
    n_epochs: int = setting(10, "Passes over the steps in an update.", within(1))
    gamma: float = setting(0.995, "The discount.", within(0, 1))
    gae_lambda: float = setting(0.92, "Lower gives advantages less variance and more bias.", within(0, 1))
    clip_range: Schedule = setting(
        Schedule.constant(0.2), "How far from 1 a probability ratio is rewarded for moving.", within(0)
    )
    clip_range_vf: Schedule | None = setting(
        None, "How far a value is rewarded for moving in an update. By default any way.", within(0)
    )
    ent_coef: Schedule = setting(
        None, "The weight of the entropy bonus. By default 0.01, falling to 0.", within(0)
    )
    vf_coef: float = setting(0.5, "The weight of the value loss.", within(0))
    max_grad_norm: float = setting(
        0.5, "The limit on the gradient's norm, over both networks.", within(above=0)
    )
    adam_eps: float = setting(
        1e-5, "Adam's epsilon. A weight whose gradient is smaller than this learns slowly.", within(1e-12)
    )
    target_kl: float | None = setting(
        None, "End an update once a minibatch's KL divergence passes 1.5 times this.", within(above=0)
    )
    desired_kl: float | None = setting(
        None,
        "Adapt the step size at each minibatch, to keep the KL divergence near this, as rsl_rl does. "
        "`learning_rate` is then only its first value, by default 1e-3.",
        within(above=0),
    )
    normalize_advantage: bool = setting(True, "Standardise the advantages of each minibatch.")
    log_std_init: float = setting(
        0.0, "The first log standard deviation of continuous actions, whose bounds are ±1.", within(-20, 5)
    )
    std_type: Literal["log", "scalar"] = setting(
        "log",
        'What moves by the step size: that logarithm, or with "scalar" the standard deviation, as in rsl_rl.',
    )
    normalize_observations: bool = setting(
        True, "Standardise Box observations by running moments; clip them to ±10."
    )
    normalize_rewards: bool = setting(
        True, "Divide rewards by the running spread of the discounted return; clip them to ±10."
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

    def __attrs_post_init__(self) -> None:
        rate = self.learning_rate
        if self.desired_kl is not None and rate is not None and rate.start != rate.end:
            raise ValueError(
                "desired_kl adapts the step size, so make learning_rate one number or leave it out"
            )

    def settled(self, context: Context) -> Self:
        """With a value for each key whose default follows from the run."""
        wanted = _ROLLOUT_WITHOUT_END
        if context.steps is not None:
            # A longer run gets both more updates and less noisy ones: a power of two near 2 sqrt(steps).
            wanted = max(2 ** round(math.log2(2 * math.sqrt(context.steps))), _SHORTEST_ROLLOUT)
        n_steps = self.n_steps or max(round(wanted / context.copies), _FEWEST_STEPS_A_COPY)
        rollout = n_steps * context.copies
        # Many copies make rollouts larger than wanted, and so few. More minibatches make up for that.
        batch_size = math.ceil(max(min(rollout, wanted) / _FEWEST_MINIBATCHES, rollout / _MOST_MINIBATCHES))
        return fill_in(
            self,
            learning_rate=Schedule.constant(1e-3)
            if self.desired_kl
            else falling_rate(2e-3, 64, self.network, context),
            n_steps=n_steps,
            batch_size=max(batch_size, _SMALLEST_MINIBATCH),
            ent_coef=Schedule.constant(0.003) if context.steps is None else Schedule(0.01, 0.0),
        )


@attrs.frozen(kw_only=True)
class TeamConfig(PpoConfig):
    share_policies: bool = setting(True, "Agents with equal spaces share a policy.")
    policies: dict[str, str] = setting(
        attrs.Factory(dict), "A policy's name by agent. Other agents follow share_policies.", check_names
    )
