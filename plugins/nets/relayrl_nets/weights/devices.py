"""Imports torch, and checks the name of a device against those that it finds."""

import os
from types import ModuleType

from relayrl_core import ConfigError


def import_torch() -> ModuleType:
    """If this is its first import, its threads sleep when idle. By default they spin, and slow other runs."""
    unset = "OMP_WAIT_POLICY" not in os.environ
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        import torch
    except ModuleNotFoundError as cause:
        if cause.name != "torch":
            raise
        raise ConfigError(
            "Images, a GPU, algorithm.network.encoder and autograd, and a loss outside the recorded subset need "
            "torch. Install it with: pip install relayrl-backend-torch"
        ) from cause
    finally:
        if unset:
            del os.environ["OMP_WAIT_POLICY"]
    return torch


def find_device(name: str, setting: str) -> str:
    """Settles "auto". For "cpu" it does not import torch. `setting` is what an error calls the name."""
    if name == "cpu":
        return name
    torch = import_torch()
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if not (index or "0").isdecimal() or int(index or 0) >= counts.get(kind, 0):
        raise ConfigError(
            f'{setting} is "{name}", which torch {torch.__version__} does not find here '
            f'(CUDA devices: {counts["cuda"]}). Use "cpu" or "auto", or install a build of torch for it.'
        )
    return name
