"""What a Stable-Baselines3 `.zip` says of its policy."""

import base64
import collections
import contextlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import InputError
from relayrl_format_sb3.inert import Described, describe, to_array, to_arrays, to_dtype

_MOST_BYTES = 1 << 30
# The policy classes that are read. Others have weights of the same names, and compute something else with them.
# A2C's and TRPO's policy is PPO's, TQC's actor SAC's, and DDPG's TD3's.
_ACTOR_CRITICS = ("ActorCriticPolicy", "ActorCriticCnnPolicy", "MultiInputActorCriticPolicy")
_ALGORITHMS = {
    **{f"stable_baselines3.common.policies.{name}": "ppo" for name in _ACTOR_CRITICS},
    **{f"sb3_contrib.common.maskable.policies.Maskable{name}": "ppo" for name in _ACTOR_CRITICS},
    **{
        f"{package}.{theirs}.policies.{name}": ours
        for package, theirs, ours in (
            ("stable_baselines3", "dqn", "dqn"),
            ("stable_baselines3", "sac", "sac"),
            ("stable_baselines3", "td3", "td3"),
            ("sb3_contrib", "qrdqn", "qrdqn"),
            ("sb3_contrib", "tqc", "sac"),
        )
        for name in (f"{theirs.upper()}Policy", "CnnPolicy", "MultiInputPolicy")
    },
}
UNKNOWN = "unknown"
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
    last_seen: dict[str, np.ndarray[Any, Any]]
    """The policy's last observations in training, by a Dict's key or under ""."""
    last_raw: dict[str, np.ndarray[Any, Any]]
    """Observations from before any VecNormalize."""


def read_saved(path: Path) -> Saved:
    try:
        with _open_whole(path) as archive:
            if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > _MOST_BYTES:
                raise InputError(f"{path}: a part of it unpacks to more than 1 GiB, which is the limit.")
            data, mark = json.loads(archive.read("data")), "_stable_baselines3_version"
            version = archive.open(mark).read(32).decode().strip() if mark in archive.namelist() else None
            packed = archive.read("policy.pth")
        weights = _read_weights(packed, path)
        policy_class = _field(data, "policy_class").name
        return Saved(
            path=path,
            algorithm=_ALGORITHMS.get(policy_class, UNKNOWN),
            version=version,
            steps=steps if isinstance(steps := data.get("num_timesteps"), int) else None,
            observation=_to_space(_field(data, "observation_space"), path),
            action=_to_space(_field(data, "action_space"), path),
            policy_class=policy_class,
            policy_kwargs=dict(_field(data, "policy_kwargs") or {}),
            weights=weights,
            last_seen=to_arrays(_field(data, "_last_obs")) if "_last_obs" in data else {},
            last_raw=to_arrays(_field(data, "_last_original_obs")) if "_last_original_obs" in data else {},
        )
    except InputError:
        raise
    except Exception as cause:  # Each of zip, JSON, base64, pickle and Gymnasium has its own errors.
        raise InputError(f"{path}: it is damaged ({cause!r:.200}). Copy or save it again.") from cause


def _open_whole(path: Path) -> zipfile.ZipFile:
    with contextlib.suppress(zipfile.BadZipFile):
        archive = zipfile.ZipFile(path)
        if {"data", "policy.pth"} <= set(names := archive.namelist()):
            return archive
        archive.close()
        # A file that is cut just after one of torch's archives within it opens as that archive.
        if "data" in names:
            raise InputError(f"{path}: it has no policy.pth, so it holds no policy of torch's. {EXPORT_IT}")
    raise InputError(
        f"{path}: it is cut short: the end of the zip is missing. Copy, download or save it again."
    )


def _read_weights(data: bytes, path: Path) -> dict[str, np.ndarray[Any, Any]]:
    try:
        import torch
    except ModuleNotFoundError as cause:
        raise InputError(
            f"{path}: reading its weights needs torch. Install it with: pip install relayrl-backend-torch"
        ) from cause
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
