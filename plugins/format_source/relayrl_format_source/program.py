"""A policy as a list of kernel calls over one array of floats: its weights, and then its working memory."""

import base64
from collections.abc import Mapping
from typing import Any

import attrs

from relayrl_core import Floats

CHECKS = {"finite": "not_finite", "within": "outside_space", "allows": "nothing_allowed"}
"""The kernels that only answer yes or no, each with the usual reason to refuse after a no."""


class Address(int):
    """An index into the array, as opposed to a count or a stride."""


@attrs.frozen
class Instruction:
    kernel: str
    arguments: Mapping[str, int]
    """In the order of the kernel's parameters."""
    refusal: str | None = None
    """For a check: why the policy refuses to act if it fails."""


@attrs.frozen
class Span:
    start: int
    size: int


@attrs.frozen(eq=False)
class Program:
    weights: Floats
    work_size: int
    instructions: list[Instruction]
    spans: Mapping[str, Span]
    """Where the caller puts each input, and finds each output."""

    def dividing(self, **parts: Mapping[str, int]) -> "Program":
        """With further spans. Each keyword names a present span, and gives the sizes of its parts in order."""
        spans = dict(self.spans)
        for whole, sizes in parts.items():
            start = spans[whole].start
            for name, size in sizes.items():
                spans[name], start = Span(Address(start), size), start + size
        return attrs.evolve(self, spans=spans)

    def to_json(self) -> dict[str, Any]:
        return {
            "size": len(self.weights) + self.work_size,
            "weights": base64.b64encode(self.weights.astype("<f4").tobytes()).decode(),
            **{name: attrs.asdict(span) for name, span in self.spans.items()},
            "instructions": [{"op": each.kernel, **each.arguments} for each in self.instructions],
        }
