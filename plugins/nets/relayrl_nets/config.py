"""The table `[algorithm.network]`, and the keys that algorithms with a replay share."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from relayrl_core import Import, Schedule, setting, within
from relayrl_nets.saved import check_setting


@attrs.frozen(kw_only=True)
class NetworkConfig:
    hidden: tuple[int, ...] = setting((64, 64), "The width of each hidden layer.", within(1, 16384))
    activation: Literal["tanh", "relu", "elu", "gelu", "silu", "leaky_relu"] = setting(
        "tanh", "What follows each hidden layer: tanh, relu, elu, gelu, silu or leaky_relu."
    )
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.")
    autograd: bool = setting(False, "Learn with the `torch` engine, even where `compiled` would do.")
    encoder: Import | None = setting(
        None,
        'Your own torch module in front of the hidden layers: "package.module:Class" or "file.py:Class".',
    )
    encoder_kwargs: dict[str, Any] = setting(
        attrs.Factory(dict), "Its arguments, after the observation space."
    )

    value_hidden: tuple[int, ...] | None = setting(
        None, "The critics' widths, if not `hidden`.", within(1, 16384)
    )
    ortho_init: bool | None = setting(
        None, "Start from orthogonal weights, or from uniform ones. By default as the algorithm does."
    )
    cnn: Literal["small", "nature"] = setting("small", 'The network for images: "small" or "nature".')
    share_encoder: bool = setting(
        False, "The critics use the policy's CNN or encoder, and none of their own."
    )
    memory: Literal["lstm", "gru"] | None = setting(
        None, 'A recurrent layer before the hidden ones: "lstm" or "gru".'
    )
    memory_size: int = setting(128, "Its width.", within(1, 4096))
    privileged: tuple[str, ...] = setting(
        (), "Keys of a Dict observation that only the critics see. The model does not take them."
    )
    history: int = setting(
        0,
        "How many earlier observations and actions the policy also sees. They are its carry.",
        within(0, 256),
    )
    candidates: str | None = setting(
        None, "The key of a Dict observation that has a row for each choice of a Discrete action."
    )

    def describe(self) -> dict[str, Any]:
        """The settings that weights depend on, as JSON."""
        return {
            "hidden": list(self.hidden),
            "activation": self.activation,
            "layer_norm": self.layer_norm,
            "value_hidden": "unset" if self.value_hidden is None else list(self.value_hidden),
            "cnn": self.cnn,
            "share_encoder": self.share_encoder,
            "memory": self.memory or "unset",
            "memory_size": self.memory_size if self.memory else 0,
            "privileged": sorted(set(self.privileged)),
            "history": self.history,
            "candidates": self.candidates or "unset",
            # Only the name, since a run and its file may be moved.
            "encoder": self.encoder.name if self.encoder else "unset",
            "encoder_kwargs": json.dumps(
                self.encoder_kwargs, sort_keys=True, default=lambda v: type(v).__name__
            ),
        }

    def check_fits(self, saved: Mapping[str, Any]) -> None:
        """Raises `ConfigError` unless weights of the network described by `saved` fit this one."""
        for key, value in self.describe().items():
            check_setting(f"algorithm.network.{key}", value, saved.get(key, value))


@attrs.frozen(kw_only=True)
class HindsightConfig:
    n_sampled_goal: int = setting(
        4, "How many times each step is stored again with another goal.", within(1, 64)
    )
    goal_selection_strategy: Literal["future", "final", "episode"] = setting(
        "future", 'Where in its episode that goal was reached: "future", "final" or "episode".'
    )


def check_gradient_steps(config: Any, field: "attrs.Attribute[Any]", value: int | None) -> None:
    if value is not None and value < 1 and value != -1:
        raise ValueError("it must be at least 1, or -1 for one per environment step")


@attrs.frozen(kw_only=True)
class ReplayConfig:
    """What `OffPolicy` reads. An algorithm's config adds to it, and may give other defaults."""

    learning_rate: Schedule = setting(
        Schedule.constant(3e-4), "Adam's step size, for every network.", within(0)
    )
    buffer_size: int = setting(1_000_000, "How many observations the replay holds.", within(2))
    learning_starts: int = setting(100, "Steps of uniform actions before the first update.", within(0))
    batch_size: int = setting(256, "Steps in a minibatch.", within(1, 1 << 20))
    gamma: float = setting(0.99, "The discount.", within(0, 1))
    train_freq: int = setting(1, "Steps of each environment copy between updates.", within(1))
    gradient_steps: int = setting(
        1, "Minibatches in an update; -1 for one per environment step.", check_gradient_steps
    )
    n_steps: int = setting(1, "Rewards that a target adds up before it bootstraps.", within(1, 1000))
    recency: float = setting(
        0.0, "How much more often newer steps are replayed; 0 is uniform.", within(0, 10)
    )
    prioritized: bool = setting(False, "Replay steps with large errors more often.")
    priority_alpha: float = setting(0.6, "The exponent of the priorities; 0 is uniform.", within(0, 1))
    priority_beta: Schedule = setting(
        Schedule(0.4, 1.0), "The exponent of the importance weights in the critics' loss.", within(0, 1)
    )
    normalize_observations: bool = setting(
        False, "Standardise Box observations by running moments; clip them to ±10."
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running spread of the discounted return; clip them to ±10."
    )
    replay_from: Path | None = setting(None, "A file or folder of trajectories to fill the replay from.")
    her: HindsightConfig | None = setting(None, "Hindsight replay, for an environment with goals.")
