"""Which of the project's own packages offers a name, for when it is not installed."""

import contextlib
from collections.abc import Iterator

from relayrl_core.errors import InputError

_PACKAGES = {
    "relayrl-backend-onnx": ("backend", ["onnx"]),
    "relayrl-backend-torch": ("backend", ["torch"]),
    "relayrl-backend-numpy": ("backend", ["numpy"]),
    "relayrl-algo-ppo": ("algorithm", ["ppo", "ippo", "mappo"]),
    "relayrl-algo-sac": ("algorithm", ["sac"]),
    "relayrl-env-pettingzoo": ("environment", ["pettingzoo"]),
    "relayrl-env-envpool": ("environment", ["envpool"]),
    "relayrl-transport-zmq": ("transport", ["zmq"]),
    "relayrl-transport-nats": ("transport", ["nats"]),
    "relayrl-servers": ("server", ["training", "inference"]),
    "relayrl-codecs": ("codec", ["lz4", "zstd", "checksum", "encrypt", "quantize"]),
    "relayrl-monitors": ("monitor", ["log", "tensorboard", "prometheus", "otlp", "profile"]),
    "relayrl-launcher-ray": ("launcher", ["ray"]),
    "relayrl-sink-files": ("sink", ["csv", "arrow"]),
}


def is_own_package(distribution: str) -> bool:
    return distribution == "relayrl-core" or distribution in _PACKAGES


def install_command(kind: str, name: str) -> str | None:
    for package, (offered_kind, names) in _PACKAGES.items():
        if kind == offered_kind and name in names:
            return f"pip install {package}"
    return None


@contextlib.contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the imports that an extra of the core supplies."""
    try:
        yield
    except ImportError as cause:
        raise InputError(
            f'{purpose} needs {cause.name}. Install it with: pip install "relayrl-core[{extra}]"'
        ) from cause
