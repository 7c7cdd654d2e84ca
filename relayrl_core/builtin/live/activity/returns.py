"""What closed decisions and ended episodes have earned: in all, by tag and by model."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import attrs

from relayrl_core import Batch, FrameError, Message
from relayrl_core.builtin.live.activity.tally import Tally
from relayrl_core.builtin.live.tags import LONGEST_TEXT

Tag = tuple[str, str]
MOST_TAGS = 64
"""How many tags are kept for a period that has ended."""


@attrs.define
class Returns:
    count: int = 0
    total: float = 0.0
    tags: Tally[Tag] = attrs.field(factory=Tally)
    models: Tally[int] = attrs.field(factory=Tally)
    """By the id of the model that acted."""

    def add(self, earned: float, tags: Iterable[Tag], model_id: int) -> None:
        self.count += 1
        self.total += earned
        self.models.add(model_id, 1, earned)
        self.tags.merge((tag, 1, earned) for tag in tags)

    @classmethod
    def of_decisions(cls, closed: Batch) -> "Returns":
        rewards = closed.rewards.tolist()
        returns = cls(len(rewards), sum(rewards))
        if closed.labels is not None:
            pairs = zip(closed.labels, rewards, strict=True)
            returns.tags.merge((tag, 1, reward) for label, reward in pairs for tag in label.tags)
        if closed.model_ids is not None:
            returns.models.merge(zip(closed.model_ids.tolist(), itertools.repeat(1), rewards))
        return returns

    def merge(self, other: "Returns") -> None:
        self.count += other.count
        self.total += other.total
        self.tags.merge(other.tags)
        self.models.merge(other.models)

    def trim(self) -> None:
        self.tags.keep_commonest(MOST_TAGS)
        self.models.keep_commonest(MOST_TAGS)

    def to_message(self) -> Message:
        """Behind a transport, decisions close on the training server, which sends this to the HTTP servers."""
        self.trim()
        fields = {"count": self.count, "total": self.total, "tags": [*self.tags], "models": [*self.models]}
        return Message("returns", fields)

    @classmethod
    def from_message(cls, message: Message) -> "Returns":
        fields = message.fields
        try:
            returns = cls(*_read_sum(fields["count"], fields["total"]))
            for (name, value), *numbers in fields["tags"]:
                returns.tags.add((str(name)[:LONGEST_TEXT], str(value)[:LONGEST_TEXT]), *_read_sum(*numbers))
            for model_id, *numbers in fields["models"]:
                returns.models.add(int(model_id), *_read_sum(*numbers))
        except (KeyError, TypeError, ValueError, OverflowError) as cause:
            raise FrameError("the returns are malformed") from cause
        return returns


def _read_sum(count: Any, total: Any) -> tuple[int, float]:
    if not (1 <= count < 2**53 and math.isfinite(total)):
        raise ValueError(count, total)
    return int(count), float(total)
