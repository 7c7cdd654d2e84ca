"""Networks, an optimiser and ONNX export, for algorithms to build on.

There are two paths. The tuned one (`TunedMlp`) has written-out gradients, which a `Kernel` runs,
and never imports torch. The general one (`TorchMlp`) is autograd on any device. `Compute` chooses.
"""

import importlib
from typing import TYPE_CHECKING, Any

import attrs

from relayrl_backend_torch.config import NetworkConfig
from relayrl_core import Backend, Context, Offer, hookimpl

if TYPE_CHECKING:
    from relayrl_backend_torch.adam import Adam
    from relayrl_backend_torch.compute import Compute
    from relayrl_backend_torch.encoder import Encoder
    from relayrl_backend_torch.export import Exporter
    from relayrl_backend_torch.features import Features
    from relayrl_backend_torch.general import TorchMlp, log_prob_and_entropy
    from relayrl_backend_torch.kernel import Kernel
    from relayrl_backend_torch.mlp import Mlp
    from relayrl_backend_torch.moments import RunningMoments
    from relayrl_backend_torch.parameters import Parameters
    from relayrl_backend_torch.symbols import Symbol
    from relayrl_backend_torch.torch_encoder import TorchEncoder
    from relayrl_backend_torch.tuned import Pass, TunedMlp

__all__ = [
    "Adam",
    "Compute",
    "Encoder",
    "Exporter",
    "Features",
    "Kernel",
    "Mlp",
    "NetworkConfig",
    "Parameters",
    "Pass",
    "RunningMoments",
    "Symbol",
    "TorchEncoder",
    "TorchMlp",
    "TunedMlp",
    "log_prob_and_entropy",
]

_MODULES = {
    "Adam": "adam",
    "Compute": "compute",
    "Encoder": "encoder",
    "Exporter": "export",
    "Features": "features",
    "Kernel": "kernel",
    "Mlp": "mlp",
    "Parameters": "parameters",
    "Pass": "tuned",
    "RunningMoments": "moments",
    "Symbol": "symbols",
    "TorchEncoder": "torch_encoder",
    "TorchMlp": "general",
    "TunedMlp": "tuned",
    "log_prob_and_entropy": "general",
}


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
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
