"""The table `[algorithm]` for SAC. Names and defaults are Stable-Baselines3's."""

import contextlib
import math
from pathlib import Path
from typing import Any, Literal

import attrs

from relayrl_core import Schedule, setting, within
from relayrl_nets import NetworkConfig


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


def _check_gradient_steps(config: Any, field: "attrs.Attribute[Any]", value: int) -> None:
    if value < 1 and value != -1:
        raise ValueError("it must be at least 1, or -1 for one per environment step")


@attrs.frozen(kw_only=True)
class SacConfig:
    learning_rate: Schedule = setting(
        Schedule.constant(3e-4), "Adam's step size, for the actor, critics and temperatures.", within(0)
    )
    buffer_size: int = setting(1_000_000, "How many observations the replay holds.", within(2))
    learning_starts: int = setting(100, "Steps of uniform actions before the first update.", within(0))
    batch_size: int = setting(256, "Steps in a minibatch.", within(1, 1 << 20))
    tau: float = setting(0.005, "How far the target critics move to the critics.", within(high=1, above=0))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    train_freq: int = setting(1, "Steps of each environment copy between updates.", within(1))
    gradient_steps: int = setting(
        1, "Minibatches in an update; -1 for one per environment step.", _check_gradient_steps
    )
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
    prioritized: bool = setting(False, "Replay steps with large errors more often.")
    priority_alpha: float = setting(0.6, "The exponent of the priorities; 0 is uniform.", within(0, 1))
    priority_beta: Schedule = setting(
        Schedule(0.4, 1.0), "The exponent of the importance weights in the critics' loss.", within(0, 1)
    )
    normalize_observations: bool = setting(
        False, "Standardise Box observations by running moments; clip them to ±10."
    )
    replay_from: Path | None = setting(None, "A file or folder of trajectories to fill the replay from.")
    network: NetworkConfig = setting(
        NetworkConfig(hidden=(256, 256), activation="relu"), "The actor, and each of the two critics."
    )
