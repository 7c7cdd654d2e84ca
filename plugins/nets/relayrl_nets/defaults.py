"""Defaults that follow from the run, so that one set of them serves any task. `benchmarks.defaults` measures them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

import attrs

from relayrl_core import Context, Head, Model, Schedule, setting, within
from relayrl_nets.config import NetworkConfig, ReplayConfig, check_gradient_steps
from relayrl_nets.images import find_images

_Config = TypeVar("_Config")
_ENCODER_RATE = 3e-4
_SHARE_WITHOUT_END = 1 / 3


def fill_in(config: _Config, **derived: Any) -> _Config:
    """`config`, with these values for those of the keys that are None."""
    missing = {key: value for key, value in derived.items() if getattr(config, key) is None}
    return attrs.evolve(config, **missing)  # type: ignore[misc]


def settings_of(model: Model) -> dict[str, Any]:
    """For a config class's method of this name: the keys that a model's own file shows it to be made with."""
    from relayrl_nets.export.saved_policy import describe_settings  # It imports onnx.

    return describe_settings(model)


def _has_encoder(network: NetworkConfig, context: Context) -> bool:
    """Whether a CNN or the user's own module comes before the hidden layers."""
    agents = context.task.agents.values() if context.task else ()
    return network.encoder is not None or any(find_images(spaces.observations) for spaces in agents)


def falling_rate(rate: float, width: int, network: NetworkConfig, context: Context) -> Schedule:
    """A learning rate for `network`, given the `rate` that suits hidden layers of `width`.

    A high rate learns quickly, and its fall to 0 lets the last model settle. A run without an end has no last
    model, so it stays at a rate in between.
    """
    # Adam moves each weight by about the rate, so a layer's output moves in proportion to its width.
    rate *= width / max(width, *network.hidden, *(network.value_hidden or ()), 1)
    if _has_encoder(network, context):
        rate = min(rate, _ENCODER_RATE)
    if context.steps is None:
        return Schedule.constant(float(f"{rate * _SHARE_WITHOUT_END:.2g}"))
    return Schedule(float(f"{rate:.2g}"), 0.0)


def usual_correlation(context: Context) -> float:
    """A correlation for the random actions before the first update. Later it would upset an unstable plant.

    One or two actuators mostly drive something slow, on which fresh noise at each step cancels out. Many are
    mostly a body's joints, and lasting noise throws that over.
    """
    count = Head(context.spaces.actions).parameters
    return 0.9 if count in (1, 2) else 0.0


def _random_steps(context: Context) -> int:
    """4% of the run, from 100 to 5,000. With many copies up to a fifth of it, so each gets far into an episode."""
    deep_enough = 500 * context.copies
    if context.steps is None:
        return min(max(deep_enough, 1000), 20_000)
    return max(min(context.steps // 25, 5000), min(deep_enough, context.steps // 5), 100)


@attrs.frozen(kw_only=True)
class TunedReplayConfig(ReplayConfig):
    """`ReplayConfig` with the defaults that SAC, TD3 and DQN share. Keys that are None wait for `settled`."""

    former_defaults: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 3e-4,
        "learning_starts": 100,
        "batch_size": 256,
        "train_freq": 1,
        "gradient_steps": 1,
        "n_steps": 1,
        "normalize_observations": False,
        "normalize_rewards": False,
        "network.hidden": [256, 256],
        "network.layer_norm": False,
    }
    weights_depend_on: ClassVar[tuple[str, ...]] = (
        "normalize_observations",
        "normalize_rewards",
        "network.hidden",
        "network.layer_norm",
    )
    settings_of = staticmethod(settings_of)
    steps_per_minibatch: ClassVar[int] = 1
    """How many environment steps earn one gradient step, by default."""

    learning_rate: Schedule = setting(
        None, "Adam's step size, for every network. By default 1.5e-3, falling to 0.", within(0)
    )
    learning_starts: int = setting(
        None, "Steps of uniform actions before the first update. By default about 4% of the run.", within(0)
    )
    batch_size: int = setting(128, "Steps in a minibatch.", within(1, 1 << 20))
    train_freq: int = setting(
        None, "Steps of each environment copy between updates. By default as few as earn one.", within(1)
    )
    gradient_steps: int = setting(
        None,
        "Minibatches in an update; -1 for one per environment step. By default it grows with `env.count`.",
        check_gradient_steps,
    )
    n_steps: int = setting(3, "Rewards that a target adds up before it bootstraps.", within(1, 1000))
    normalize_observations: bool = setting(
        True, "Standardise Box observations by running moments; clip them to ±10."
    )
    normalize_rewards: bool = setting(
        True, "Divide rewards by the running spread of the discounted return; clip them to ±10."
    )
    network: NetworkConfig = setting(
        NetworkConfig(hidden=(128, 128), activation="relu", layer_norm=True), "Each of the networks."
    )

    def settled(self, context: Context) -> Self:
        """With a value for each key whose default follows from the run."""
        # Either way a step earns as many gradient steps with any number of copies.
        if self.train_freq is None and self.gradient_steps is None:
            train_freq = max(self.steps_per_minibatch // context.copies, 1)
            gradient_steps = max(round(train_freq * context.copies / self.steps_per_minibatch), 1)
        else:
            train_freq, gradient_steps = self.steps_per_minibatch, context.copies
        return fill_in(
            self,
            learning_rate=falling_rate(1.5e-3, 128, self.network, context),
            learning_starts=_random_steps(context),
            train_freq=train_freq,
            gradient_steps=gradient_steps,
        )
