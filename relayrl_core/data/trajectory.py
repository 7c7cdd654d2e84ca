"""The steps of one actor within one episode, as sinks and users see them."""

import time
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core.data.arrays import Array, Flags, Floats, Integers
from relayrl_core.data.spaces import Spaces


@attrs.frozen(kw_only=True, eq=False)
class Trajectory:
    """Consecutive steps, one row per action. If neither terminated nor truncated, the episode goes on.

    `observations`, `actions` and `final_observation` have their space's structure: an array,
    or dicts and tuples of arrays.
    """

    id: str
    """Unique, and the same each time that this trajectory is sent."""
    actor_id: str
    episode: int = 0
    first_step: int = 0
    """The number of the first step within its episode. It puts the pieces of a long episode in order."""
    observations: Any
    actions: Any
    """What the environment received, unless `raw_actions` is set."""
    rewards: Floats
    """`rewards[i]` is what action i earned."""
    versions: Integers
    """The version of the model that chose each action. -1 if no model did, or the version is unknown."""
    masks: Flags | None = None
    terminated: bool = False
    truncated: bool = False
    final_observation: Any = None
    """The observation after the last action. None if the actor never got one."""
    final_mask: Flags | None = None
    raw_actions: bool = False
    """The actions are a model's undecoded outputs, as the Rust crates record them."""
    timestamp: int = attrs.field(factory=lambda: int(time.time()))
    log_probs: Floats | None = None
    """Each action's log-probability under the model that sampled it. None unless all were sampled."""
    model_ids: Array | None = None
    """For each step, the `Model.id` of the model that acted, as text."""
    tags: Mapping[str, str] = attrs.field(factory=dict)
    agent: str | None = None
    """The agent's name, in an environment with several agents."""
    carry: Floats | None = None
    """What a recurrent policy was given with the first observation."""
    spaces_json: str | None = attrs.field(default=None, repr=False)
    """`Spaces.text`. Every field is plain data, since a sink may store them all without knowing them."""

    @property
    def spaces(self) -> Spaces | None:
        """None if the trajectory was read from a file that does not record its spaces."""
        return None if self.spaces_json is None else Spaces.from_text(self.spaces_json)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def complete(self) -> bool:
        """False if the last step's outcome never came. Such a step is stored but not learned from."""
        return self.terminated or self.final_observation is not None
