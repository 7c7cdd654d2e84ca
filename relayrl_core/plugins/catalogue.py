"""The project's own packages, and the names that they offer, so that an error can say what to install."""

_PACKAGES: dict[str, dict[str, list[str]]] = {
    "relayrl-core": {
        "environment": ["gymnasium"],
        "sink": ["memory"],
        "launcher": ["process"],
        "format": ["rust-config"],
    },
    "relayrl-nets": {},
    "relayrl-algo-ppo": {"algorithm": ["ppo", "ippo", "mappo"]},
    "relayrl-algo-sac": {"algorithm": ["sac"], "format": ["rust-sac"]},
    "relayrl-algo-bandit": {"algorithm": ["bandit"]},
    "relayrl-algo-dqn": {"algorithm": ["dqn"]},
    "relayrl-algo-td3": {"algorithm": ["td3"]},
    "relayrl-algo-offline": {"algorithm": ["bc", "iql", "distill"]},
    "relayrl-backend-onnx": {"backend": ["onnx"]},
    "relayrl-backend-torch": {"backend": ["torch"]},
    "relayrl-backend-numpy": {"backend": ["numpy"]},
    "relayrl-env-pettingzoo": {"environment": ["pettingzoo"]},
    "relayrl-env-envpool": {"environment": ["envpool"]},
    "relayrl-env-rsl-rl": {"environment": ["rsl_rl"]},
    "relayrl-transport-zmq": {"transport": ["zmq"]},
    "relayrl-transport-nats": {"transport": ["nats"]},
    "relayrl-servers": {"server": ["training", "inference"]},
    "relayrl-server-http": {"server": ["http"]},
    "relayrl-codecs": {"codec": ["lz4", "zstd", "checksum", "encrypt", "quantize"]},
    "relayrl-monitors": {
        "monitor": ["log", "tensorboard", "prometheus", "otlp", "profile", "wandb", "mlflow"]
    },
    "relayrl-launcher-ray": {"launcher": ["ray"]},
    "relayrl-sink-files": {"sink": ["csv", "arrow"], "format": ["trajectories"]},
    "relayrl-format-minari": {"format": ["minari"]},
    "relayrl-format-source": {"format": ["source"]},
    "relayrl-format-table": {"format": ["table"]},
    "relayrl-format-sb3": {"format": ["sb3", "rl-zoo"]},
    "relayrl-sweep": {"command": ["sweep"]},
}


def is_own_package(distribution: str) -> bool:
    return distribution in _PACKAGES


def may_offer_commands(distribution: str) -> bool:
    return distribution == "relayrl-core" or "command" in _PACKAGES.get(distribution, ["command"])


def install_command(kind: str, name: str) -> str | None:
    packages = (package for package, names in _PACKAGES.items() if name in names.get(kind, ()))
    return next((f"pip install {package}" for package in packages), None)
