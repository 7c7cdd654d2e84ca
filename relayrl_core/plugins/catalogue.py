"""The project's own packages, and the names that they offer."""

import contextlib
from collections.abc import Iterator

from relayrl_core.errors import InputError

_Packages = dict[str, dict[str, list[str]]]
_FIRST_RELEASE: _Packages = {
    "relayrl-core": {"environment": ["gymnasium"], "sink": ["memory"], "launcher": ["process"]},
    "relayrl-backend-onnx": {"backend": ["onnx"]},
    "relayrl-backend-torch": {"backend": ["torch"]},
    "relayrl-backend-numpy": {"backend": ["numpy"]},
    "relayrl-algo-ppo": {"algorithm": ["ppo", "ippo", "mappo"]},
    "relayrl-algo-sac": {"algorithm": ["sac"], "format": ["rust-sac"]},
    "relayrl-env-pettingzoo": {"environment": ["pettingzoo"]},
    "relayrl-env-envpool": {"environment": ["envpool"]},
    "relayrl-transport-zmq": {"transport": ["zmq"]},
    "relayrl-transport-nats": {"transport": ["nats"]},
    "relayrl-servers": {"server": ["training", "inference"]},
    "relayrl-codecs": {"codec": ["lz4", "zstd", "checksum", "encrypt", "quantize"]},
    "relayrl-monitors": {"monitor": ["log", "tensorboard", "prometheus", "otlp", "profile"]},
    "relayrl-launcher-ray": {"launcher": ["ray"]},
    "relayrl-sink-files": {"sink": ["csv", "arrow"], "format": ["trajectories"]},
}
_LATER: _Packages = {
    "relayrl-nets": {},
    "relayrl-algo-dqn": {"algorithm": ["dqn"]},
    "relayrl-algo-td3": {"algorithm": ["td3"]},
    "relayrl-algo-offline": {"algorithm": ["bc", "iql"]},
    "relayrl-server-http": {"server": ["http"]},
    "relayrl-format-minari": {"format": ["minari"]},
    "relayrl-format-table": {"format": ["table"]},
    "relayrl-sweep": {"command": ["sweep"]},
    "relayrl-monitors": {"monitor": ["wandb", "mlflow"]},
    "relayrl-format-sb3": {"format": ["sb3", "rl-zoo"]},
}
"""Every new package or name goes here: someone else's plugin may have had the name first."""


def is_own_package(distribution: str) -> bool:
    return distribution in _FIRST_RELEASE or distribution in _LATER


def gives_way(distribution: str, kind: str, name: str) -> bool:
    """Whether this is an offer of ours that came after the first release."""
    return is_own_package(distribution) and name not in _FIRST_RELEASE.get(distribution, {}).get(kind, ())


def may_offer_commands(distribution: str) -> bool:
    return not is_own_package(distribution) or "command" in _LATER.get(distribution, {})


def install_command(kind: str, name: str) -> str | None:
    packages = (*_FIRST_RELEASE.items(), *_LATER.items())
    return next(
        (f"pip install {package}" for package, names in packages if name in names.get(kind, ())), None
    )


@contextlib.contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the imports that an extra of the core supplies."""
    try:
        yield
    except ImportError as cause:
        raise InputError(
            f'{purpose} needs {cause.name}. Install it with: pip install "relayrl-core[{extra}]"'
        ) from cause
