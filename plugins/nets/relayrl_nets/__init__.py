"""The toolkit that algorithms build on: networks, gradients, replay and export.

A loss is written once, in torch's tensor methods. On the CPU the `compiled` engine records it and compiles it,
without importing torch. Elsewhere the `torch` engine runs it under autograd. Start at `Parts`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from relayrl_nets.config import NetworkConfig as NetworkConfig, ReplayConfig as ReplayConfig
from relayrl_nets.defaults import (
    TunedReplayConfig as TunedReplayConfig,
    falling_rate as falling_rate,
    fill_in as fill_in,
    settings_of as settings_of,
    usual_correlation as usual_correlation,
)

if TYPE_CHECKING:
    from relayrl_nets.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Every algorithm's config is loaded at start-up. The other names import onnx, so they wait for their first use.
    public = importlib.import_module("relayrl_nets.public")
    if name != "__all__" and name not in public.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(public, name)
    return value
