"""The table `[algorithm]` for SAC. Names and meanings are Stable-Baselines3's."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import attrs

from relayrl_core import Context, Head, Schedule, setting, within
from relayrl_nets import TunedReplayConfig, fill_in, usual_correlation

_INPUTS_FOR_BATCH_NORM = 24
"""A critic with fewer inputs learns no better with batch normalisation, which adds about half to a step's time."""


def first_temperature(ent_coef: str) -> float:
    """1 for "auto", and 0.1 for "auto_0.1"."""
    if ent_coef == "auto":
        return 1.0
    with contextlib.suppress(ValueError):
        if ent_coef.startswith("auto_") and 0 < (value := float(ent_coef[5:])) < math.inf:
            return value
    raise ValueError('it must be a number, a schedule, "auto", or like "auto_0.1" with a start above 0')


def _usual_n_steps(parameters: int) -> int:
    """A longer sum of rewards sees through a plant's delays. But those rewards were earned by earlier policies'
    actions, and the more numbers an action has, the further those are from the present policy's.
    """
    return 3 if parameters <= 3 else 2 if parameters <= 6 else 1


def _check_ent_coef(config: Any, field: "attrs.Attribute[Any]", value: Schedule | str) -> None:
    if isinstance(value, str):
        first_temperature(value)
    else:
        within(0)(config, field, value)


@attrs.frozen(kw_only=True)
class SacConfig(TunedReplayConfig):
    former_defaults: ClassVar[Mapping[str, Any]] = {
        **TunedReplayConfig.former_defaults,
        "recency": 0.0,
        "tau": 0.005,
        "ent_coef": "auto",
        "target_entropy": "auto",
        "target_choice_entropy": 0.2,
        "policy_delay": 1,
        "batch_norm": False,
        "clipped_double_q": True,
        "random_correlation": 0.0,
    }
    weights_depend_on: ClassVar[tuple[str, ...]] = (*TunedReplayConfig.weights_depend_on, "batch_norm")

    n_steps: int = setting(
        None,
        "Rewards that a target adds up before it bootstraps. By default 3, or fewer with many continuous actions.",
        within(1, 1000),
    )
    recency: float = setting(
        None,
        "How much more often newer steps are replayed; 0 is uniform. By default 2 with continuous actions.",
        within(0, 10),
    )
    tau: float = setting(0.02, "How far the target critics move to the critics.", within(high=1, above=0))
    target_update_interval: int = setting(1, "Gradient steps between moves of the targets.", within(1))
    ent_coef: Schedule | str = setting(
        None,
        'The temperatures: fixed, "auto" to learn them from 1, or like "auto_0.03", the default without a choice.',
        _check_ent_coef,
    )
    target_entropy: Schedule | Literal["auto"] = setting(
        None,
        "The entropy to keep in the continuous actions, with bounds of ±1. By default it falls from -0.5 to -1.5 "
        'for each; "auto" is -1.',
    )
    target_choice_entropy: float = setting(
        0.5, "The entropy to keep in the choice, as a share of ln K for K allowed options.", within(0, 1)
    )
    policy_delay: int = setting(2, "Gradient steps of the critics for each one of the actor.", within(1))
    batch_norm: bool = setting(
        None,
        "The critics standardise their layers over the minibatch. By default if they have 24 inputs or more.",
    )
    clipped_double_q: bool | Literal["auto"] = setting(
        None,
        'A value is the lower of the two critics\', and not their mean. "auto", the default with continuous '
        "actions, is true once an episode has terminated.",
    )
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

    def __attrs_post_init__(self) -> None:
        if self.n_quantiles is not None and self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            raise ValueError("top_quantiles_to_drop_per_net must be less than n_quantiles")

    def settled(self, context: Context) -> Self:
        head, leaves = Head(context.spaces.actions), context.spaces.observations.leaves.values()
        parameters = head.parameters
        inputs = parameters + sum(leaf.size for leaf in leaves)
        # Wide draws find a good way to act, and narrow ones let the critics value the actions that the model takes.
        first, last = (-1.0, -1.0) if context.steps is None else (-0.5, -1.5)
        return fill_in(
            super().settled(context),
            # A softmax that has settled on an option hardly leaves it, so a choice begins hot.
            ent_coef="auto" if head.choices else "auto_0.03",
            target_entropy=Schedule(first * parameters, last * parameters),
            n_steps=_usual_n_steps(parameters),
            recency=2.0 if parameters and not self.prioritized else 0.0,
            # Caution pays where a mistake ends the episode, and elsewhere only slows learning (Lee et al. 2025,
            # arXiv:2502.15280).
            clipped_double_q="auto" if parameters else True,
            batch_norm=parameters > 0 and inputs >= _INPUTS_FOR_BATCH_NORM,
            random_correlation=usual_correlation(context),
        )
