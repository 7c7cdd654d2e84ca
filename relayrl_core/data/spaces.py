"""An agent's pair of spaces, and their JSON form."""

import functools
import json
import math
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array
from relayrl_core.data.candidates import Candidates
from relayrl_core.data.layout import Layout, Space
from relayrl_core.errors import ConfigError, InputError

# A description is a few bytes however large its space, and a Box allocates its bounds in full.
_MOST_ELEMENTS = 1 << 25


@attrs.frozen(eq=False)
class Spaces:
    """What one agent sees and does. Unsupported spaces are refused here, with their path."""

    observation: Space
    action: Space
    observations: Layout = attrs.field(init=False, repr=False)
    actions: Layout = attrs.field(init=False, repr=False)
    text: str = attrs.field(init=False, repr=False)
    """The result of `to_json`, as JSON text."""
    _json: dict[str, Any] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "observations", Layout(self.observation, "observation"))
        object.__setattr__(self, "actions", Layout(self.action, "action"))
        described = {"observation": describe_space(self.observation), "action": describe_space(self.action)}
        object.__setattr__(self, "_json", described)
        object.__setattr__(self, "text", json.dumps(described, separators=(",", ":")))

    def __eq__(self, other: object) -> bool:
        # Gymnasium's own comparison is approximate, and ignores the order of a Dict's keys.
        return isinstance(other, Spaces) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return f"observations {self.observation} and actions {self.action}"

    def to_json(self) -> dict[str, Any]:
        return dict(self._json)

    @classmethod
    def from_json(cls, description: Any) -> "Spaces":
        if not isinstance(description, dict):
            raise InputError("The description of the spaces is damaged: it is not an object.")
        return cls(build_space(description.get("observation")), build_space(description.get("action")))

    @staticmethod
    @functools.lru_cache(16)
    def from_text(text: str) -> "Spaces":
        try:
            return Spaces.from_json(json.loads(text))
        except (ValueError, RecursionError) as cause:
            raise InputError(f"The description of the spaces is damaged: {cause}") from cause


def _describe_bound(bound: Array) -> Any:
    values = bound.ravel()
    if len(values) and (values == values[0]).all():
        values = values[:1]
    # JSON has no infinity.
    return [str(v) if isinstance(v, float) and math.isinf(v) else v for v in values.tolist()]


def describe_space(space: Space) -> dict[str, Any]:
    if isinstance(space, gym.Dict):
        if not all(isinstance(key, str) for key in space.spaces):
            raise ConfigError(f"The keys of {space} are not all strings. Rename them.")
        return {"type": "Dict", "spaces": [[key, describe_space(s)] for key, s in space.spaces.items()]}
    if isinstance(space, gym.Tuple):
        return {"type": "Tuple", "spaces": [describe_space(child) for child in space.spaces]}
    if isinstance(space, Candidates):
        return {"type": "Candidates", "row": describe_space(space.row), "most": space.most}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, gym.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, gym.MultiDiscrete):
        nvec, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}
    if isinstance(space, gym.MultiBinary):
        return {"type": "MultiBinary", "shape": [int(n) for n in space.shape]}
    assert isinstance(space, gym.Box), "Layout refuses every other kind"
    low, high = _describe_bound(space.low), _describe_bound(space.high)
    return {"type": "Box", "shape": [int(n) for n in space.shape], "dtype": dtype, "low": low, "high": high}


def build_space(description: Any) -> Space:
    """The inverse of `describe_space`, for descriptions that may be damaged or hostile."""
    budget = _MOST_ELEMENTS

    def spend(elements: int) -> None:
        nonlocal budget
        budget -= abs(elements)
        if budget < 0:
            raise ValueError(f"it has more than {_MOST_ELEMENTS:,} elements")

    def build(node: Any) -> Space:
        kind = node["type"]
        if kind == "Dict":
            return gym.Dict([(key, build(child)) for key, child in node["spaces"]])
        if kind == "Tuple":
            return gym.Tuple([build(child) for child in node["spaces"]])
        if kind == "Candidates" and type(row := build(node["row"])) is gym.Box:
            spend(int(node["most"]) * max(math.prod(row.shape), 1))
            return Candidates(row, int(node["most"]))
        if kind == "Discrete":
            spend(int(node["n"]))
            return gym.Discrete(node["n"], start=node["start"], dtype=np.dtype(node["dtype"]).type)
        if kind == "MultiDiscrete":
            spend(int(np.sum(node["nvec"], dtype=np.float64)))
            return gym.MultiDiscrete(node["nvec"], start=node["start"], dtype=np.dtype(node["dtype"]).type)
        shape = tuple(int(n) for n in node["shape"])
        spend(math.prod(shape))
        if kind == "MultiBinary":
            return gym.MultiBinary(shape[0] if len(shape) == 1 else shape)
        if kind != "Box":
            raise ValueError(f"{kind!r} is no kind of space")
        dtype = np.dtype(node["dtype"])
        if dtype.kind not in "biuf":
            raise ValueError(f"{dtype} is not a number type")
        low, high = (np.resize(np.array(node[key], dtype), shape) for key in ("low", "high"))
        return gym.Box(low, high, shape, dtype.type)

    try:
        return build(description)
    except (KeyError, TypeError, ValueError, AssertionError, OverflowError, RecursionError) as cause:
        raise InputError(f"The description of a space is damaged: {cause!r}") from cause
