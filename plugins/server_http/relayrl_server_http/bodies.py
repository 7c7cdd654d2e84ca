"""What requests hold, and the spaces as JSON."""

from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces as gym
from pydantic import BaseModel, ConfigDict, Field

from relayrl_core import Candidates

_LARGEST = float(np.finfo(np.float32).max)
Reward = Annotated[float, Field(allow_inf_nan=False)]
Number = Annotated[float, Field(allow_inf_nan=False, ge=-_LARGEST, le=_LARGEST)]
Count = Annotated[int, Field(ge=0, le=2**53)]
# A list stops at its first bad item, since a body of nothing else would cost an error for each.
Row = Annotated[list[Number], Field(fail_fast=True)]
Rows = Annotated[list[Row], Field(fail_fast=True)]
Mask = Annotated[list[bool | Number], Field(fail_fast=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Decision(Body):
    observation: Any
    candidates: Any = None
    key: str | None = Field(None, description="By default a new one is made.")
    mask: Any = None
    tags: dict[str, str] | None = None


class Outcome(Body):
    reward: Reward


class NewActor(Body):
    tags: dict[str, str] | None = None
    policy: str | None = None


class Turn(Body):
    observation: Any
    reward: Reward = Field(0.0, description="What the previous action earned.")
    mask: Any = None
    step: int | None = Field(None, description="A rising count. The same one again gets the same answer.")


class End(Body):
    reward: Reward = 0.0
    truncated: bool = False
    final_observation: Any = None


class Trajectory(Body):
    """Consecutive steps that one actor took in one episode with one policy. A row is a space's leaves end to end."""

    actor: Count
    episode: Count
    first_step: Count
    model: str = Field(pattern="^[0-7][0-9a-f]{15}$")
    version: Count
    observations: Rows
    actions: Rows
    rewards: Annotated[Row, Field(min_length=1)]
    samples: Rows | None = None
    log_probs: Row | None = None
    masks: Annotated[list[Mask], Field(fail_fast=True)] | None = None
    carries: Rows | None = None
    final_observation: Row | None = None
    final_mask: Mask | None = None
    final_carry: Row | None = None
    terminated: bool = False
    truncated: bool = False
    earlier_reward: float = Field(
        0.0, ge=-1e100, le=1e100, description="The episode's sum before `first_step`."
    )


class Steps(Body):
    client: str = Field(pattern="^[A-Za-z0-9_-]{16,64}$", description="Random, and new each time it starts.")
    number: int = Field(ge=1, le=2**53, description="Rises with each upload. A repeat changes nothing.")
    trajectories: list[Trajectory] = Field(min_length=1, fail_fast=True)


class Pin(Body):
    steps: Count | Literal["latest"] = Field(description="One of those under `earlier` in the status.")
    share: float = Field(
        1.0, gt=0, le=1, description="Below 1, the pin is for this share of decisions' keys."
    )


def to_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_json(part) for key, part in value.items()}
    return [to_json(part) for part in value] if isinstance(value, tuple) else np.asarray(value).tolist()


def describe(space: gym.Space[Any]) -> dict[str, Any]:
    """Its JSON Schema. An array's items have the widest of their bounds."""
    if isinstance(space, gym.Dict):
        return {
            "type": "object",
            "properties": {k: describe(s) for k, s in space.items()},
            "required": list(space),
        }
    if isinstance(space, gym.Tuple):
        return {
            "type": "array",
            "prefixItems": [*map(describe, space)],
            "minItems": len(space),
            "maxItems": len(space),
        }
    bounds: Any = (0, 1)
    if isinstance(space, gym.Box):
        bounds = space.low, space.high
    elif isinstance(space, gym.Discrete | gym.MultiDiscrete):
        bounds = space.start, space.start + (space.n if isinstance(space, gym.Discrete) else space.nvec) - 1
    schema: dict[str, Any] = {
        "type": {"f": "number", "b": "boolean"}.get(np.dtype(space.dtype).kind, "integer")
    }
    if np.size(bounds[0]) and schema["type"] != "boolean":
        limits = {"minimum": np.min(bounds[0]), "maximum": np.max(bounds[1])}
        schema |= {name: limit.item() for name, limit in limits.items() if np.isfinite(limit)}
    for size in reversed(space.shape or ()):
        schema = {"type": "array", "items": schema, "minItems": int(size), "maxItems": int(size)}
    return schema | {"minItems": 1} if isinstance(space, Candidates) else schema
