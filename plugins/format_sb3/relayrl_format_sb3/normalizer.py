"""`VecNormalize`'s statistics, from JSON or from the file that it saves."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relayrl_core import InputError
from relayrl_format_sb3.inert import Described, describe, to_array, to_arrays


class Normalizer(NamedTuple):
    path: Path
    moments: dict[str, tuple[Any, Any]]
    """The mean and the standard deviation by a Dict's key, or under "" for any other observation."""
    clip: float
    last_raw: dict[str, Any]
    """The observations that it was given last. JSON has none."""


def read_normalizer(path: Path) -> Normalizer:
    try:
        data = path.read_bytes()
    except OSError as cause:
        raise InputError(f"{path}: cannot be read ({cause.strerror}). Check --normalize.") from cause
    try:
        fields = describe(data).state if path.suffix.lower() == ".pkl" else json.loads(data)
        found = fields.get("obs_rms", fields) if fields.get("norm_obs", True) else {}
        epsilon, clip = (float(_array(fields.get(*pair))) for pair in (("epsilon", 1e-8), ("clip_obs", 10.0)))
        moments = {}
        for key, each in ({"": found} if isinstance(found, Described) or "mean" in found else found).items():
            if key not in ("epsilon", "clip_obs"):
                own = each.state if isinstance(each, Described) else each
                mean, variance = _array(own["mean"]), _array(own["var"]) + epsilon
                if not (np.isfinite(mean).all() and np.isfinite(variance).all() and (variance > 0).all()):
                    raise ValueError("a mean or a variance is not finite, or a variance is below 0")
                moments[key] = (mean, np.sqrt(variance))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as cause:
        raise InputError(
            f"{path}: it has no statistics of VecNormalize ({cause!r:.100}). Give its .pkl file, or JSON like "
            '{"mean": [...], "var": [...], "clip_obs": 10}.'
        ) from cause
    return Normalizer(path, moments, clip, to_arrays(fields.get("old_obs")))


def _array(value: Any) -> Any:
    return np.asarray(to_array(value) if isinstance(value, Described) else value, np.float64)
