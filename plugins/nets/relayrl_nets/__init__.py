"""The toolkit that algorithms build on: networks, gradients, replay and export.

A loss is written once, in torch's tensor methods. On the CPU the `compiled` engine records it and compiles it,
without importing torch. Elsewhere the `torch` engine runs it under autograd. Start at `Parts`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from relayrl_nets.config import NetworkConfig, ReplayConfig

if TYPE_CHECKING:
    from relayrl_nets.engines.minibatch import Minibatch, Steps
    from relayrl_nets.engines.step import GradientStep
    from relayrl_nets.explicit.general import TorchEncoder, TorchMlp
    from relayrl_nets.export.exporter import Exporter
    from relayrl_nets.export.outputs import finish_policy
    from relayrl_nets.graph import Graph
    from relayrl_nets.networks.activations import add_activation
    from relayrl_nets.networks.distributions import (
        bootstrap,
        huber,
        log_prob_and_entropy,
        masked,
        quantile_loss,
        squashed_gaussian,
    )
    from relayrl_nets.networks.encoder import Encoder
    from relayrl_nets.networks.features import Features
    from relayrl_nets.networks.mlp import Mlp
    from relayrl_nets.networks.moments import RunningMoments
    from relayrl_nets.networks.network import Network, Targets, Vector
    from relayrl_nets.off_policy import OffPolicy
    from relayrl_nets.parts import Parts
    from relayrl_nets.replay.ram import available_bytes
    from relayrl_nets.replay.recordings import read_batches
    from relayrl_nets.replay.replay import Replay, Transitions
    from relayrl_nets.replay.rewards import RewardScaler, discounted_sums
    from relayrl_nets.tensors.functions import Tensor, cat, softplus, stack, where
    from relayrl_nets.weights.adam import Adam
    from relayrl_nets.weights.compute import Compute
    from relayrl_nets.weights.devices import find_device
    from relayrl_nets.weights.parameters import Parameters
    from relayrl_nets.weights.running import stop_above

__all__ = [
    "Adam",
    "Compute",
    "Encoder",
    "Exporter",
    "Features",
    "GradientStep",
    "Graph",
    "Minibatch",
    "Mlp",
    "Network",
    "NetworkConfig",
    "OffPolicy",
    "Parameters",
    "Parts",
    "Replay",
    "ReplayConfig",
    "RewardScaler",
    "RunningMoments",
    "Steps",
    "Targets",
    "Tensor",
    "TorchEncoder",
    "TorchMlp",
    "Transitions",
    "Vector",
    "add_activation",
    "available_bytes",
    "bootstrap",
    "cat",
    "discounted_sums",
    "find_device",
    "finish_policy",
    "huber",
    "log_prob_and_entropy",
    "masked",
    "quantile_loss",
    "read_batches",
    "softplus",
    "squashed_gaussian",
    "stack",
    "stop_above",
    "where",
]

_MODULES = {
    "replay.ram": ("available_bytes",),
    "networks.activations": ("add_activation",),
    "export.outputs": ("finish_policy",),
    "graph": ("Graph",),
    "replay.rewards": ("RewardScaler", "discounted_sums"),
    "off_policy": ("OffPolicy",),
    "weights.devices": ("find_device",),
    "explicit.general": ("TorchEncoder", "TorchMlp"),
    "engines.minibatch": ("Minibatch", "Steps"),
    "weights.running": ("stop_above",),
    "engines.step": ("GradientStep",),
    "export.exporter": ("Exporter",),
    "networks.distributions": (
        "log_prob_and_entropy",
        "masked",
        "squashed_gaussian",
        "bootstrap",
        "huber",
        "quantile_loss",
    ),
    "networks.encoder": ("Encoder",),
    "networks.features": ("Features",),
    "networks.mlp": ("Mlp",),
    "networks.moments": ("RunningMoments",),
    "networks.network": ("Network", "Targets", "Vector"),
    "parts": ("Parts",),
    "replay.recordings": ("read_batches",),
    "replay.replay": ("Replay", "Transitions"),
    "tensors.functions": ("Tensor", "cat", "softplus", "stack", "where"),
    "weights.adam": ("Adam",),
    "weights.compute": ("Compute",),
    "weights.parameters": ("Parameters",),
}


def __getattr__(name: str) -> Any:
    # Every plugin's config is loaded at start-up, so onnx and onnxruntime wait for their first use.
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
