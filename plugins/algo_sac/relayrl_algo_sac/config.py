"""The table `[algorithm]` for SAC. Names and defaults are Stable-Baselines3's."""

import contextlib
import math
from typing import Any, Literal

import attrs

from relayrl_core import Schedule, setting, within
from relayrl_nets import NetworkConfig, ReplayConfig


def first_temperature(ent_coef: str) -> float:
    """1 for "auto", and 0.1 for "auto_0.1"."""
    if ent_coef == "auto":
        return 1.0
    with contextlib.suppress(ValueError):
        if ent_coef.startswith("auto_") and 0 < (value := float(ent_coef[5:])) < math.inf:
            return value
    raise ValueError('it must be a number, a schedule, "auto", or like "auto_0.1" with a start above 0')


def _check_ent_coef(config: Any, field: "attrs.Attribute[Any]", value: Schedule | str) -> None:
    if isinstance(value, str):
        first_temperature(value)
    else:
        within(0)(config, field, value)


@attrs.frozen(kw_only=True)
class SacConfig(ReplayConfig):
    tau: float = setting(0.005, "How far the target critics move to the critics.", within(high=1, above=0))
    target_update_interval: int = setting(1, "Gradient steps between moves of the targets.", within(1))
    ent_coef: Schedule | str = setting(
        "auto", 'The temperatures: fixed, "auto" to learn them from 1, or like "auto_0.1".', _check_ent_coef
    )
    target_entropy: float | Literal["auto"] = setting(
        "auto", 'The entropy to keep in the continuous actions, with bounds of ±1; "auto" is -1 for each.'
    )
    target_choice_entropy: float = setting(
        0.2, "The entropy to keep in the choice, as a share of ln K for K allowed options.", within(0, 1)
    )
    policy_delay: int = setting(1, "Gradient steps of the critics for each one of the actor.", within(1))
    n_quantiles: int | None = setting(
        None, "Quantiles that each critic learns, as in TQC. By default one mean.", within(1, 1024)
    )
    top_quantiles_to_drop_per_net: int = setting(
        2, "With those, how many of the highest a target leaves out.", within(0)
    )
    log_std_init: float | None = setting(
        None,
        "The first log standard deviation of continuous actions, before tanh. By default about 0.",
        within(-20, 2),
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
        NetworkConfig(hidden=(256, 256), activation="relu"), "The actor, and each of the two critics."
    )

    def __attrs_post_init__(self) -> None:
        if self.n_quantiles is not None and self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            raise ValueError("top_quantiles_to_drop_per_net must be less than n_quantiles")
