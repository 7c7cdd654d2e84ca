"""The table `[algorithm]` for TD3. Names and meanings are Stable-Baselines3's."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import attrs

from relayrl_core import Context, setting, within
from relayrl_nets import TunedReplayConfig, fill_in, usual_correlation


@attrs.frozen(kw_only=True)
class Td3Config(TunedReplayConfig):
    former_defaults: ClassVar[Mapping[str, Any]] = {
        **TunedReplayConfig.former_defaults,
        "learning_rate": 1e-3,
        "tau": 0.005,
        "noise_std": 0.1,
        "random_correlation": 0.0,
        "network.hidden": [400, 300],
    }

    tau: float = setting(0.04, "How far the target networks move to the networks.", within(high=1, above=0))
    policy_delay: int = setting(2, "Gradient steps of the critics for each one of the actor.", within(1))
    target_policy_noise: float = setting(0.2, "The spread of the noise on a target's action.", within(0))
    target_noise_clip: float = setting(0.5, "The limit on that noise.", within(0))
    n_critics: int = setting(2, "Critics, of which a target takes the lowest.", within(1, 32))
    noise_std: float = setting(
        0.2, "The spread of an actor's noise, for actions with bounds of ±1.", within(0)
    )
    noise_correlation: float = setting(
        0.0, "How much of an actor's normal draw carries over to its next step.", within(0, 1)
    )
    random_correlation: float = setting(
        None,
        "The least of that before `learning_starts`. By default 0.9 for one or two numbers, else 0.",
        within(0, 1),
    )
    critic_warmup_steps: int = setting(
        0,
        "After a start from a policy alone, the steps in which only the critics learn. 0 chooses for you.",
        within(0),
    )

    def settled(self, context: Context) -> Self:
        return fill_in(super().settled(context), random_correlation=usual_correlation(context))
