"""Reads spaces as `[spaces]` writes them."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Candidates, InputError, Space, Spaces

_ANY_ACTION = {"type": "MultiBinary", "shape": [1]}
_MOST_CANDIDATE_NUMBERS = 1 << 24


def read_spaces(table: Any) -> Spaces:
    """The spaces that a `SpacesConfig` gives. Raises `ValueError`."""
    observation = read_space(table.observation)
    if table.candidate is None:
        return Spaces(observation, read_space(table.action))
    row, most = read_space(table.candidate), table.max_candidates
    if not isinstance(row, gym.Box) or not row.shape or not math.prod(row.shape):
        raise ValueError('candidate must be a Box of features, such as { type = "Box", shape = [8] }')
    if most * math.prod(row.shape) > _MOST_CANDIDATE_NUMBERS:
        raise ValueError(f"a decision's candidates may hold at most {_MOST_CANDIDATE_NUMBERS:,} numbers")
    return Spaces(gym.Dict(candidates=Candidates(row, most), observation=observation), gym.Discrete(most))


def read_space(table: Any) -> Space:
    """Reads a space from `[spaces]`, where keys with a usual value may be left out. Raises `ValueError`."""
    keys = {
        "Box": {"low": -math.inf, "high": math.inf, "shape": None, "dtype": "float32"},
        "Discrete": {"n": None, "start": 0, "dtype": "int64"},
        "MultiDiscrete": {"nvec": None, "start": (), "dtype": "int64"},
        "MultiBinary": {"n": None},
        **{kind: {"spaces": None} for kind in ("Dict", "Tuple")},
    }

    def complete(node: Any) -> dict[str, Any]:
        if not isinstance(node, dict) or (kind := str(node.get("type"))) not in keys:
            raise ValueError(
                f'it must be like {{ type = "Discrete", n = 5 }}, with a type of {", ".join(keys)}'
            )
        own: Any = keys[kind]
        full: dict[str, Any] = own | node
        if kind == "Box" and (shape := np.shape(full["low"]) or np.shape(full["high"])):
            full["shape"] = full["shape"] or shape
            if any(np.shape(full[key]) not in ((), tuple(full["shape"])) for key in ("low", "high")):
                raise ValueError("a Box's bounds must be numbers, or arrays of its shape")
        if node.keys() - own.keys() - {"type"} or any(value is None for value in full.values()):
            needed = ", ".join(key for key in own if own[key] is None)
            raise ValueError(f"a {kind} needs {needed}, and takes only {', '.join(own)}")
        if kind in ("Dict", "Tuple"):
            parts = full["spaces"]
            full["spaces"] = (
                [[k, complete(parts[k])] for k in sorted(parts)]
                if kind == "Dict"
                else [*map(complete, parts)]
            )
        if kind == "MultiBinary":
            full["shape"] = np.ravel(full["n"]).tolist()
        return full | ({"start": None} if full.get("start") == () else {})

    try:
        return Spaces.from_json({"observation": complete(table), "action": _ANY_ACTION}).observation
    except (InputError, TypeError) as cause:
        raise ValueError(f"Gymnasium has no such space ({cause.__cause__ or cause})") from cause
