"""The table `[algorithm]` for TD3. Names and defaults are Stable-Baselines3's."""

import attrs

from relayrl_core import Schedule, setting, within
from relayrl_nets import NetworkConfig, ReplayConfig


@attrs.frozen(kw_only=True)
class Td3Config(ReplayConfig):
    learning_rate: Schedule = setting(
        Schedule.constant(1e-3), "Adam's step size, for every network.", within(0)
    )
    tau: float = setting(0.005, "How far the target networks move to the networks.", within(high=1, above=0))
    policy_delay: int = setting(2, "Gradient steps of the critics for each one of the actor.", within(1))
    target_policy_noise: float = setting(0.2, "The spread of the noise on a target's action.", within(0))
    target_noise_clip: float = setting(0.5, "The limit on that noise.", within(0))
    n_critics: int = setting(2, "Critics, of which a target takes the lowest.", within(1, 32))
    noise_std: float = setting(
        0.1, "The spread of an actor's noise, for actions with bounds of ±1.", within(0)
    )
    noise_correlation: float = setting(
        0.0, "How much of an actor's normal draw carries over to its next step.", within(0, 1)
    )
    critic_warmup_steps: int = setting(
        0,
        "After a start from a policy alone, the steps in which only the critics learn. 0 chooses for you.",
        within(0),
    )
    network: NetworkConfig = setting(
        NetworkConfig(hidden=(400, 300), activation="relu"), "The actor, and each critic."
    )
