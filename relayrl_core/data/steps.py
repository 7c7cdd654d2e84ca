"""Steps as they are taken, and the one place where they become a `Batch`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Columns, Flags, Floats, Integers, join_masks, join_rows, take_rows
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
    """What a step records of its model. An episode may pass through several."""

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
    version: int
    chooser: Chooser
    samples: Array | None = None
    """As `Head.sample` gives them, but a lone choice may be an integer."""
    distribution: Floats | None = None
    """What the samples were drawn from. None if there is no log-probability to record."""
    states: Floats | None = None

    def row(self, index: int) -> "Step":
        arrays = {
            n: take_rows(getattr(self, n), slice(index, index + 1)) for n in (*SEEN, *_CHOSEN, "output")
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
    **fields: Any,
) -> Batch:
    """`finals` are what the trajectories led to, and `fields` the rest: rewards, ends and identities.

    The rows of `steps` are laid end to end, as are those of `finals`. `order` picks from the two.
    """
    width = len(steps[0].output)

    def stack(records: Sequence[View | Step], name: str) -> Any:
        parts = list(map(operator.attrgetter(name), records))
        return join_masks(parts, [width] * len(parts)) if name == "masks" else join_rows(parts)

    columns = {name: stack(steps, name) for name in (*SEEN, "actions", "samples")}
    ids, heads, epsilons = zip(*[step.chooser for step in steps], strict=True)
    columns["model_ids"] = np.array(ids, np.int64).repeat(width)
    if all(step.distribution is not None for step in steps):
        columns["samples"] = columns["samples"].astype(np.float32, copy=False)
        if len({head.kind for head in set(heads)}) > 1:
            columns["log_probs"] = join_rows([step.log_probs() for step in steps])
        else:
            epsilon = np.array(epsilons, np.float32).repeat(width) if any(epsilons) else 0.0
            drawn = (stack(steps, "distribution"), columns["samples"], columns["masks"])
            columns["log_probs"] = heads[0].log_prob(*drawn, epsilon)
    else:
        columns["samples"] = None
    columns["versions"] = np.array([step.version for step in steps], np.int64).repeat(width)
    ends = {f"final_{name}": stack(finals, name) for name in SEEN}
    if (columns["masks"] is None) != (ends["final_masks"] is None):
        masks = stack([*steps, *finals], "masks")  # A batch has both or neither.
        columns["masks"], ends["final_masks"] = np.split(masks, [len(steps) * width])
    if order is not None:
        columns, ends = take_rows(columns, order[0]), take_rows(ends, order[1])
    return Batch(spaces=spaces, **columns, **ends, **fields)
