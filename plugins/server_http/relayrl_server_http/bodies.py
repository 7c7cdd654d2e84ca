"""What requests hold, and the spaces as JSON."""

from typing import Annotated, Any

import numpy as np
from gymnasium import spaces as gym
from pydantic import BaseModel, ConfigDict, Field

Reward = Annotated[float, Field(allow_inf_nan=False)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Decision(Body):
    observation: Any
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
    return schema
