"""What a Stable-Baselines3 `.zip` says of its policy."""

import base64
import collections
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from gymnasium import spaces as gym

from relayrl_core import InputError
from relayrl_format_sb3.inert import Described, describe, to_array, to_dtype

_MOST_BYTES = 1 << 30
# By a weight that only such a policy has. A2C's policy is PPO's, TQC's actor SAC's, and DDPG's TD3's.
_ALGORITHMS = {
    "action_net.": "ppo",
    "q_net.q_net.": "dqn",
    "quantile_net.quantile_net.": "qrdqn",
    "actor.log_std": "sac",
    "actor.mu.": "td3",
}
EXPORT_IT = "Export it to ONNX in Stable-Baselines3, as docs/from-sb3.md shows, and use that file."


@attrs.frozen(kw_only=True)
class Saved:
    path: Path
    algorithm: str
    version: str | None
    steps: int | None
    observation: gym.Space[Any]
    action: gym.Space[Any]
    policy_class: str
    policy_kwargs: dict[str, Any]
    weights: dict[str, np.ndarray[Any, Any]]
    had_normalizer: bool
    """Known only of an on-policy model."""


def read_saved(path: Path) -> Saved:
    try:
        with zipfile.ZipFile(path) as archive:
            if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > _MOST_BYTES:
                raise InputError(f"{path}: a part of it unpacks to more than 1 GiB, which is the limit.")
            data, mark = json.loads(archive.read("data")), "_stable_baselines3_version"
            version = archive.open(mark).read(32).decode().strip() if mark in archive.namelist() else None
            packed = archive.read("policy.pth")
        weights = _read_weights(packed, path)
        names = (name for prefix, name in _ALGORITHMS.items() if any(k.startswith(prefix) for k in weights))
        if (algorithm := next(names, None)) is None:
            raise InputError(f"{path}: its policy is not that of PPO, A2C, DQN, SAC or TD3. {EXPORT_IT}")
        return Saved(
            path=path,
            algorithm=algorithm,
            version=version,
            steps=steps if isinstance(steps := data.get("num_timesteps"), int) else None,
            observation=_to_space(_field(data, "observation_space"), path),
            action=_to_space(_field(data, "action_space"), path),
            policy_class=_field(data, "policy_class").name,
            policy_kwargs=dict(_field(data, "policy_kwargs") or {}),
            weights=weights,
            had_normalizer=algorithm == "ppo" and data.get("_last_original_obs") is not None,
        )
    except InputError:
        raise
    except Exception as cause:  # Each of zip, JSON, base64, pickle and Gymnasium has its own errors.
        raise InputError(f"{path}: it is damaged ({cause!r:.200}). Copy or save it again.") from cause


def _read_weights(data: bytes, path: Path) -> dict[str, np.ndarray[Any, Any]]:
    try:
        tensors = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except Exception as cause:  # Its message suggests loading without `weights_only`.
        raise InputError(
            f"{path}: policy.pth is damaged, or holds more than tensors. Save the model again."
        ) from cause
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def _field(data: dict[str, Any], key: str) -> Any:
    value = data[key]
    pickled = isinstance(value, dict) and ":serialized:" in value
    return describe(base64.b64decode(value[":serialized:"])) if pickled else value


def _to_space(space: Described, path: Path) -> gym.Space[Any]:
    """From gym's classes of any version, or Gymnasium's."""
    state = space.state
    match space.last_name:
        case "Box":
            low, high, dtype = to_array(state["low"]), to_array(state["high"]), to_dtype(state["dtype"])
            return gym.Box(low.astype(dtype), high.astype(dtype), low.shape, dtype.type)
        case "Discrete":
            return gym.Discrete(int(to_array(state["n"])), start=int(to_array(state.get("start", 0))))
        case "MultiDiscrete":
            return gym.MultiDiscrete(
                to_array(state["nvec"]), start=to_array(state["start"]) if "start" in state else None
            )
        case "MultiBinary":
            return gym.MultiBinary(to_array(state["n"]).tolist())
        case "Dict":
            parts = state["spaces"].items if isinstance(state["spaces"], Described) else state["spaces"]
            # The policy joins its features in this order.
            return gym.Dict(collections.OrderedDict((k, _to_space(part, path)) for k, part in parts.items()))
    raise InputError(f"{path}: its space {space.name} is not one of Gymnasium's. {EXPORT_IT}")
