"""What is recorded of who took a trajectory: its agent in an environment with several, and the user's tags."""

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Integers


@attrs.frozen
class Label:
    """Who took a trajectory."""

    agent: str | None = None
    tags: tuple[tuple[str, str], ...] = ()


def name_models(ids: Integers) -> Array:
    """Each as `Model.id` gives it. 0, for one that is unknown, is empty text."""
    if len(ids) and ids.min() == (first := int(ids.max())):
        return np.full(len(ids), f"{first:016x}" if first else "", "U16")
    return np.array([f"{each:016x}" if each else "" for each in ids.tolist()], "U16")
