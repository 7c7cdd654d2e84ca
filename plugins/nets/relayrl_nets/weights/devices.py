"""Imports torch, which is optional, and checks the name of a device against those that it finds."""

import importlib.util
import os
from types import ModuleType

from relayrl_core import ConfigError


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def require(package: str, user: str) -> None:
    """Raises `ConfigError` if torch, or a `package` that goes with it, is missing. `user` says what needs it."""
    if not is_installed(package):
        raise ConfigError(f"{user} needs {package}. Install it with: pip install relayrl-backend-torch")


def import_torch(user: str = "The torch engine") -> ModuleType:
    """If this is torch's first import, its threads will sleep when idle. By default they spin, and slow other runs."""
    require("torch", user)
    unset = "OMP_WAIT_POLICY" not in os.environ
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        return importlib.import_module("torch")
    finally:
        if unset:
            del os.environ["OMP_WAIT_POLICY"]


def find_device(name: str, setting: str) -> str:
    """Settles "auto", which without torch is the CPU. `setting` is what an error calls the name."""
    if name == "cpu" or (name == "auto" and not is_installed("torch")):
        return "cpu"
    torch = import_torch(f'{setting} is "{name}", which')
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
