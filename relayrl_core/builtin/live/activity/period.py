"""What a served agent did in one stretch of time, and how `GET /v1/status` shows that."""

from collections.abc import Collection, Iterable
from typing import Any

import attrs
import numpy as np

from relayrl_core import Columns, Layout
from relayrl_core.builtin.live.activity.returns import Returns, Tag
from relayrl_core.builtin.live.activity.tally import Tally

_MOST_ELEMENTS, _MOST_ACTIONS = 16, 128


@attrs.define
class Period:
    decisions: int = 0
    """Every action that was chosen, also by an actor or by a client that acts locally."""
    choices: Tally[str] = attrs.field(factory=Tally)
    """How often each option of a discrete action was chosen."""
    numbers: Tally[str] = attrs.field(factory=Tally)
    """The sum of each element of a continuous action."""
    refusals: Tally[str] = attrs.field(factory=Tally)
    returns: Returns = attrs.field(factory=Returns)
    pinned: Tally[int] = attrs.field(factory=Tally)
    """The part of `returns` that came from a model after it had been pinned, by that model's id."""

    @classmethod
    def joined(cls, periods: Iterable["Period"]) -> "Period":
        whole = cls()
        for period in periods:
            whole.merge(period)
        whole.trim()
        return whole

    def add_actions(self, layout: Layout, actions: Columns) -> None:
        """A lone choice is named by its number, such as "3". Any other is named as in "action.gear=3"."""
        self.decisions += (rows := len(next(iter(actions.values()))))
        for path, leaf in layout.leaves.items():
            elements = actions[path].reshape(rows, -1).T[:_MOST_ELEMENTS]
            for index, values in enumerate(elements):
                name = layout.name(path) + (f"[{index}]" if leaf.shape else "")
                if leaf.categories() is None:
                    self.numbers.add(name, rows, float(values.sum(dtype=np.float64)))
                    continue
                prefix = f"{name}=" if path or leaf.shape else ""
                for option, count in zip(*np.unique(values, return_counts=True), strict=True):
                    self.choices.add(f"{prefix}{int(option)}", int(count))

    def merge(self, other: "Period") -> None:
        self.decisions += other.decisions
        self.choices.merge(other.choices)
        self.numbers.merge(other.numbers)
        self.refusals.merge(other.refusals)
        self.returns.merge(other.returns)
        self.pinned.merge(other.pinned)

    def trim(self) -> None:
        self.choices.keep_commonest(_MOST_ACTIONS)
        self.returns.trim()

    def describe(self, tags: Collection[Tag] | None = None) -> dict[str, Any]:
        """If `tags` are given, only those are listed."""
        returns = self.returns
        pinned_count = sum(count for _, count, _ in self.pinned)
        pinned_total = sum(total for _, _, total in self.pinned)
        return {
            "decisions": self.decisions,
            **_describe_reward(returns.count, returns.total),
            "pinned": _describe_reward(pinned_count, pinned_total),
            "unpinned": _describe_reward(returns.count - pinned_count, returns.total - pinned_total),
            "tags": [
                {"name": tag[0], "value": tag[1], **_describe_reward(count, total)}
                for tag, count, total in returns.tags
                if tags is None or tag in tags
            ],
            "action_shares": {name: count / self.decisions for name, count, _ in self.choices},
            "action_means": {name: total / count for name, count, total in self.numbers},
            "refusals": {reason: count for reason, count, _ in self.refusals},
        }


def _describe_reward(count: int, total: float) -> dict[str, Any]:
    return {"closed": count, "mean_reward": total / count if count else None}
