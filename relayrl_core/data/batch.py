"""One policy's steps from many trajectories, in flat columns."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from relayrl_core.data.arrays import (
    Array,
    Columns,
    Flags,
    Floats,
    Integers,
    all_true,
    join_masks,
    join_rows,
    take_rows,
)
from relayrl_core.data.metrics import EpisodeMetrics
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.trajectory import Trajectory

SEEN = ("observations", "masks", "states")
"""The columns of a view. A batch has each for every step, and as `final_...` for every trajectory."""
_CARRIED = (*SEEN, "carries")
STEP_FIELDS = (*_CARRIED, "actions", "samples", "log_probs", "rewards", "versions", "model_ids")
END_FIELDS = (
    *("lengths", "terminated", "truncated", "observed", *(f"final_{name}" for name in _CARRIED)),
    *("actor_ids", "stream_ids", "episodes", "first_steps", "labels"),
)


@attrs.frozen
class Label:
    """Who took a trajectory: its agent in an environment with several, and the user's tags."""

    agent: str | None = None
    tags: tuple[tuple[str, str], ...] = ()


def _name_models(ids: Integers) -> Array:
    """Each id as the text that `Model.id` gives. An unknown model's id, 0, becomes empty text."""
    if len(ids) and ids.min() == (first := int(ids.max())):
        return np.full(len(ids), f"{first:016x}" if first else "", "U16")
    return np.array([f"{each:016x}" if each else "" for each in ids.tolist()], "U16")


@attrs.define(kw_only=True, eq=False)  # Not frozen, which would make a batch far slower to build.
class Batch:
    """Trajectories end to end, so that ragged episodes need no padding.

    The first group of fields has a row per step, and the second a row per trajectory.
    """

    step_fields: ClassVar = STEP_FIELDS
    end_fields: ClassVar = END_FIELDS

    spaces: Spaces

    observations: Columns
    masks: Flags | None = None
    states: Floats | None = None
    """The environment's global state, flattened, if it has one."""
    carries: Floats | None = None
    """What a recurrent policy was given with each observation."""
    actions: Columns
    """What the environment received."""
    samples: Floats | None = None
    """The actions as drawn, before scaling or clipping (see `Head`). None unless all were drawn."""
    log_probs: Floats | None = None
    rewards: Floats
    versions: Integers
    model_ids: Integers | None = None
    """`Model.id` as a number, or 0 where it is unknown."""

    lengths: Integers
    terminated: Flags
    truncated: Flags
    observed: Flags
    """Whether the final observation is known. If not, the row of `final_observations` is a placeholder."""
    final_observations: Columns
    final_masks: Flags | None = None
    final_states: Floats | None = None
    final_carries: Floats | None = None
    actor_ids: Array
    """UUIDs, as 16 bytes a row."""
    stream_ids: Array
    """Also 16 bytes a row, but random and never reused, even if the user gives two actors the same id."""
    episodes: Integers
    first_steps: Integers
    labels: Array | None = None
    """Objects with the `agent` and the `tags`."""

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def last_rows(self) -> Integers:
        """The step row at which each trajectory ends."""
        return np.cumsum(self.lengths) - 1

    def at_steps(self, per_trajectory: Flags) -> Flags:
        """Spreads flags over the steps: true only at the last step of a flagged trajectory."""
        flags = np.zeros(len(self), bool)
        flags[self.last_rows] = per_trajectory
        return flags

    def following(self, per_step: Array, final: Array) -> Array:
        """For each step, the value after it: the next row of `per_step`, or at a trajectory's end its `final` row."""
        result = np.empty_like(per_step)
        result[:-1] = per_step[1:]
        result[self.last_rows] = final
        return result

    def learnable(self, oldest_version: int | None = None) -> "Batch":
        """Leaves out last steps whose outcome never came, and steps of models before `oldest_version`."""
        if all_true(self.observed) and (
            oldest_version is None or self.versions.min(initial=oldest_version) >= oldest_version
        ):
            return self
        unknown = ~(self.observed | self.terminated)
        stale = np.zeros(len(self), bool) if oldest_version is None else self.versions < oldest_version
        last = self.last_rows
        first = last + 1 - self.lengths
        # A trajectory's steps must stay consecutive, so the steps before a stale one are dropped too.
        newest_stale = np.maximum.reduceat(np.where(stale, np.arange(len(self)), -1), first)
        start, stop = np.maximum(first, newest_stale + 1), last + 1 - unknown
        rows = np.arange(len(self))
        kept = (rows >= np.repeat(start, self.lengths)) & (rows < np.repeat(stop, self.lengths))

        def final(per_step: Any, per_end: Any) -> Any:
            if isinstance(per_end, dict):
                return {path: final(per_step[path], column) for path, column in per_end.items()}
            if per_end is None or per_step is None:
                return per_end
            result = per_end.copy()
            result[unknown] = per_step[last[unknown]]
            return result

        trimmed = attrs.evolve(
            self,
            lengths=stop - start,
            truncated=self.truncated & ~unknown,
            observed=self.observed | unknown,
            first_steps=self.first_steps + start - first,
            **{f"final_{n}": final(getattr(self, n), getattr(self, f"final_{n}")) for n in _CARRIED},
        )
        return trimmed._take(kept, stop > start)

    def select(self, kept: Flags) -> "Batch":
        """The flagged trajectories."""
        return self._take(np.repeat(kept, self.lengths), kept)

    def _take(self, steps: Flags, trajectories: Flags) -> "Batch":
        fields = {name: take_rows(getattr(self, name), steps) for name in STEP_FIELDS}
        fields |= {name: take_rows(getattr(self, name), trajectories) for name in END_FIELDS}
        return Batch(spaces=self.spaces, **fields)

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        fields: dict[str, Any] = {}
        for name in STEP_FIELDS + END_FIELDS:
            parts = [getattr(batch, name) for batch in batches]
            if name in ("masks", "final_masks"):
                rows = [len(batch) if name == "masks" else len(batch.lengths) for batch in batches]
                fields[name] = join_masks(parts, rows)
            else:
                fields[name] = join_rows(parts)
        return Batch(spaces=batches[0].spaces, **fields)

    def trajectories(self) -> Iterator[Trajectory]:
        """Views of this batch, in order."""
        observations, actions = self.spaces.observations, self.spaces.actions
        stop = 0
        for index, length in enumerate(self.lengths.tolist()):
            rows = slice(stop, stop := stop + length)
            episode, first_step = int(self.episodes[index]), int(self.first_steps[index])
            observed, label = self.observed[index], Label() if self.labels is None else self.labels[index]
            yield Trajectory(
                id=f"{self.stream_ids[index].tobytes().hex()}-{episode}-{first_step}",
                actor_id=str(uuid.UUID(bytes=self.actor_ids[index].tobytes())),
                episode=episode,
                first_step=first_step,
                observations=observations.nest(take_rows(self.observations, rows)),
                actions=actions.nest(take_rows(self.actions, rows)),
                rewards=self.rewards[rows],
                versions=self.versions[rows],
                log_probs=take_rows(self.log_probs, rows),
                model_ids=None if self.model_ids is None else _name_models(self.model_ids[rows]),
                carry=take_rows(self.carries, rows.start),
                tags=dict(label.tags),
                agent=label.agent,
                spaces_json=self.spaces.text,
                masks=take_rows(self.masks, rows),
                terminated=bool(self.terminated[index]),
                truncated=bool(self.truncated[index]),
                final_observation=observations.nest(take_rows(self.final_observations, index))
                if observed
                else None,
                final_mask=take_rows(self.final_masks, index) if observed else None,
            )


@attrs.define(eq=False)
class Experience:
    """The steps and the finished episodes that actors have produced since the last hand-over."""

    batches: dict[str, Batch]
    """By policy name."""
    steps: int
    """Environment steps: summed over copies but not over agents."""
    returns: Sequence[float] = ()
    """The return of each episode that ended. With several agents, the mean over the agents."""
    metrics: EpisodeMetrics = attrs.field(factory=dict)
    decisions: Sequence[tuple[str, int]] = ()
    """For steps that still wait for a reward: each decision's key, and when it was made, in Unix nanoseconds."""
    rewards: Sequence[tuple[str, int, float]] = ()
    """Rewards for decisions in this or any other experience: the key, when the reward was given, and its value."""
    pinned: Sequence[int] = ()
    """The places in `decisions` of those that a pinned model made."""

    def trajectories(self) -> Iterator[Trajectory]:
        return (piece for batch in self.batches.values() for piece in batch.trajectories())
