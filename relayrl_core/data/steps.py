"""Steps as they are taken, and the one place where they become a `Batch`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Columns, Flags, Floats, Integers, join_masks, pick_rows, take_rows
from relayrl_core.data.batch import SEEN, Batch
from relayrl_core.data.spaces import Spaces

_CHOSEN = ("actions", "samples", "distribution")


@attrs.define(eq=False)
class View:
    """What one agent sees, a row per copy. The arrays are the caller's to keep."""

    observations: Columns
    masks: Flags | None = None
    states: Floats | None = None
    """The global state, with whatever a critic needs to tell which agent it values."""
    active: Flags | None = None
    """The copies in which the agent's next action counts. None means all. Other rows are fillers."""


class _Head(Protocol):
    @property
    def kind(self) -> str: ...

    def log_prob(
        self, distribution: Floats, samples: Floats, masks: Flags | None, epsilon: Any = 0.0
    ) -> Floats: ...


class Chooser(NamedTuple):
    """What a step records of the model that chose it. The model may change within an episode."""

    model_id: int
    head: _Head | None
    epsilon: float


@attrs.define(eq=False)
class Step:
    """What a policy saw and chose in one call, a row per actor or copy."""

    observations: Columns
    masks: Flags | None
    actions: Columns
    output: Array
    """The model's first output."""
    version: int = -1
    chooser: Chooser = Chooser(0, None, 0.0)
    """These two have their defaults if no model chose the action, but a rule or a person."""
    samples: Array | None = None
    """As `Head.sample` gives them, but a lone choice may be an integer."""
    distribution: Floats | None = None
    """The distribution that the samples were drawn from. None if there is no log-probability to record."""
    states: Floats | None = None
    carries: Floats | None = None
    """The carries that a recurrent policy was given."""
    memory: Floats | None = None
    """What the actor keeps for its next step: the next carry, and then any correlated noise."""
    models: Sequence[tuple[int, Chooser]] = ()
    """For a stretch of steps in which the model changed: the version and the chooser of each step."""

    def row(self, index: int) -> "Step":
        arrays = {
            n: take_rows(getattr(self, n), slice(index, index + 1))
            for n in (*SEEN, *_CHOSEN, "output", "carries", "memory")
        }
        return Step(**arrays, version=self.version, chooser=self.chooser)

    def log_probs(self) -> Floats | None:
        _, head, epsilon = self.chooser
        if head is None or self.distribution is None or self.samples is None:
            return None
        return head.log_prob(
            self.distribution, self.samples.astype(np.float32, copy=False), self.masks, epsilon
        )


def make_batch(
    spaces: Spaces,
    steps: Sequence[Step],
    finals: Sequence[View | Step],
    order: tuple[Integers, Integers] | None = None,
    *,
    log_probs: bool = True,
    **fields: Any,
) -> Batch:
    """`finals` hold each trajectory's final observation. `fields` are the other columns: rewards, ends and ids.

    The rows of `steps` are joined, and so are the rows of `finals`. `order` has the rows to keep of each.
    """
    rows, end_rows = order or (None, None)
    models = [model for step in steps for model in step.models or [(step.version, step.chooser)]]
    heights = []
    if rows is not None or len(steps[0].output) > 1:
        for step in steps:
            count = len(step.models) or 1
            heights += [len(step.output) // count] * count

    def stack(records: Sequence[View | Step], name: str, chosen: Integers | None) -> Any:
        parts = list(map(operator.attrgetter(name), records))
        return (
            take_rows(
                join_masks(parts, [len(next(iter(each.observations.values()))) for each in records]), chosen
            )
            if name == "masks"
            else pick_rows(parts, chosen)
        )

    def each_step(values: Sequence[Any], dtype: type) -> Array:
        column: Array = np.array(values, dtype)
        return take_rows(column.repeat(heights), rows) if heights else column

    for name in SEEN:
        fields[name], fields[f"final_{name}"] = stack(steps, name, rows), stack(finals, name, end_rows)
    masks, final_masks = fields["masks"], fields["final_masks"]  # A batch has both or neither.
    if masks is None and final_masks is not None:
        fields["masks"] = np.ones((len(fields["rewards"]), final_masks.shape[1]), bool)
    elif masks is not None and final_masks is None:
        fields["final_masks"] = np.ones((len(fields["lengths"]), masks.shape[1]), bool)
    ids, heads, epsilons = zip(*[chooser for _, chooser in models], strict=True)
    fields["versions"] = each_step([version for version, _ in models], np.int64)
    fields["model_ids"] = each_step(ids, np.int64)
    if log_probs and all(step.distribution is not None for step in steps):
        fields["samples"] = samples = stack(steps, "samples", rows).astype(np.float32, copy=False)
        if len({head.kind for head in set(heads)}) > 1:
            fields["log_probs"] = pick_rows([step.log_probs() for step in steps], rows)
        else:
            epsilon = each_step(epsilons, np.float32) if any(epsilons) else 0.0
            fields["log_probs"] = heads[0].log_prob(
                stack(steps, "distribution", rows), samples, fields["masks"], epsilon
            )
    if (newest := steps[-1].carries) is not None:
        # Steps of an earlier model, whose carry had another size, get a carry of zeros.
        own: list[tuple[Any, Any]] = [
            (s.carries, s.memory) if getattr(s.carries, "shape", ()) == newest.shape else (0 * newest,) * 2
            for s in steps
        ]
        fields["carries"] = pick_rows([carries for carries, _ in own], rows)
        following = pick_rows([memory[:, : newest.shape[1]] for _, memory in own], rows)
        fields["final_carries"] = following[np.cumsum(fields["lengths"]) - 1]
    return Batch(spaces=spaces, actions=stack(steps, "actions", rows), **fields)
