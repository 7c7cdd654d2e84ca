"""What an environment plugin builds: copies of a task, stepped together."""

import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import attrs

from relayrl_core.data.arrays import Columns, Flags, Floats
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import View
from relayrl_core.errors import InputError

SOLE_AGENT = "agent"
"""The agent's name in an environment that has only one."""


@attrs.frozen
class Task:
    """What is to be learned."""

    agents: Mapping[str, Spaces]
    state_size: int = 0
    """The length of the flattened global state, or 0 if there is none."""

    @classmethod
    def of_one(cls, spaces: Spaces) -> "Task":
        return cls({SOLE_AGENT: spaces})

    def to_json(self) -> dict[str, Any]:
        return {
            "agents": {name: spaces.to_json() for name, spaces in self.agents.items()},
            "state_size": self.state_size,
        }

    @classmethod
    def from_json(cls, description: Any) -> "Task":
        match description:
            case {"agents": dict(agents), "state_size": int(size)} if agents and size >= 0:
                return cls({name: Spaces.from_json(spaces) for name, spaces in agents.items()}, size)
        raise InputError("The description of the agents' spaces is damaged")


@attrs.define(eq=False)
class Outcome:
    """What one agent's actions led to, a row per copy.

    Rows that were not active are zero and false, except for a reward that comes after the agent has
    left its episode. Such a reward is added to the agent's last step.
    """

    rewards: Floats
    terminated: Flags
    truncated: Flags
    over: Flags
    """The copies whose episode ended, for all of its agents."""
    reached: View
    """What the actions led to. At the end of an episode, this is the final observation."""
    following: View
    """What to act on next: the same as `reached`, except in copies that were reset."""
    observed: Flags | None = None
    """The copies in which `reached` has a real observation and no filler. None means all."""
    counted: Flags | None = None
    """False in an active copy whose action turned out to be no step. None means all were."""
    infos: Mapping[int, Mapping[str, Any]] | None = None
    """For copies that are `over`, by index, the agent's last `info`. See also `read_infos`."""
    scores: Mapping[int, float] | None = None
    """For copies whose game has ended, the game's own score. A game may span several episodes, one for each life.

    None, unless some copy is `over` and the rewards or ends may differ from the game's.
    """
    resolved: Flags | None = None
    """In a turn-based game, the copies in which this outcome belongs to the agent's last move, however long ago."""


QuietStep = Callable[["array.array[float]"], Mapping[str, Outcome] | None]
"""Steps every copy with its row of the actions, where a choice is a column with its index. Both arrays are float32.

If the step brings only observations and rewards, the function overwrites the observations, appends the rewards
to its argument and returns None. Otherwise the function returns what `Environment.step` would have.
"""


class Environment(Protocol):
    """Copies reset themselves when their episode is over.

    An environment may also have these methods:

    - `render()`, for videos, returns the first copy's picture and its frames per second;
    - `set_attributes(values)`, for `[env.schedules]`, sets each name to its value in every copy;
    - `truncate_next()`, for an evaluation's step limit, makes the next step end its one copy's episode;
    - `bind_quiet_step(actions, observations)`, for speed, returns a `QuietStep` on those two arrays;
    - `take_metrics()` returns, by name, the values of its own metrics since the last call.
    """

    @property
    def task(self) -> Task: ...

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        """Starts every copy afresh, each with its own seed."""

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]: ...

    def close(self) -> None: ...
