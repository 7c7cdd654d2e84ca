"""The backend `torch`, which runs TorchScript. Installing it also brings what the `torch` engine needs.

Its Python names are for algorithms that work out their own gradients. New ones use `relayrl_nets`.
"""

import importlib
from typing import TYPE_CHECKING, Any

import attrs

from relayrl_core import Backend, Context, Offer, hookimpl

if TYPE_CHECKING:
    from relayrl_nets import (
        Adam,
        Compute,
        Encoder,
        Exporter,
        Features,
        Mlp,
        NetworkConfig,
        Parameters,
        RunningMoments,
        TorchEncoder,
        TorchMlp,
        log_prob_and_entropy,
    )

__all__ = [
    "Adam",
    "Compute",
    "Encoder",
    "Exporter",
    "Features",
    "Mlp",
    "NetworkConfig",
    "Parameters",
    "RunningMoments",
    "TorchEncoder",
    "TorchMlp",
    "log_prob_and_entropy",
]


@attrs.frozen
class TorchConfig:
    pass


def build(config: TorchConfig, context: Context) -> Backend:
    from relayrl_backend_torch.script import ScriptBackend

    return ScriptBackend(context.device)


@hookimpl
def relayrl_backends() -> list[Offer]:
    return [Offer(name="torch", config=TorchConfig, build=build)]


def __getattr__(name: str) -> Any:
    # Every plugin is loaded at start-up, so torch, onnx and onnxruntime wait for their first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("relayrl_nets"), name)
