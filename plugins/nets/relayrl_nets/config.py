"""The table `[algorithm.network]`."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from relayrl_core import ConfigError, Import, setting, within


@attrs.frozen(kw_only=True)
class NetworkConfig:
    hidden: tuple[int, ...] = setting((64, 64), "The width of each hidden layer.", within(1, 16384))
    activation: Literal["tanh", "relu"] = setting("tanh", "What follows each hidden layer.")
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.")
    autograd: bool = setting(False, "Learn with the `torch` engine, even where `onnx` would do.")
    encoder: Import | None = setting(
        None,
        'Your own torch module in front of the hidden layers: "package.module:Class" or "file.py:Class".',
    )
    encoder_kwargs: dict[str, Any] = setting(
        attrs.Factory(dict), "Its arguments, after the observation space."
    )

    def describe(self) -> dict[str, Any]:
        """The settings that weights depend on, as JSON."""
        return {
            "hidden": list(self.hidden),
            "activation": self.activation,
            "layer_norm": self.layer_norm,
            # Only the name, since a run and its file may be moved.
            "encoder": self.encoder.name if self.encoder else "unset",
            "encoder_kwargs": json.dumps(
                self.encoder_kwargs, sort_keys=True, default=lambda v: type(v).__name__
            ),
        }

    def check_fits(self, saved: Mapping[str, Any]) -> None:
        """Raises `ConfigError` unless weights of the network described by `saved` fit this one."""
        for key, value in self.describe().items():
            if key in saved and saved[key] != value:
                ours, theirs = (str(v).lower() if isinstance(v, bool) else v for v in (value, saved[key]))
                raise ConfigError(
                    f"algorithm.network.{key} is {ours}, but the saved weights were made with {theirs}. "
                    "Set it back, or start afresh."
                )
