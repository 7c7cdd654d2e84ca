"""Splits frames that are too large for one message, and joins them again within a budget."""

import struct
from collections.abc import Iterator

import attrs

_HEADER = struct.Struct("<III")  # The frame's number, the fragment's offset, the frame's size.
_UPKEEP = 256
"""Charged for each fragment, so that many tiny ones cannot outgrow the budget."""
_STALE_SECONDS = 10.0


def split(frame: bytes, number: int, size: int) -> Iterator[bytes]:
    """Fragments of at most `size` bytes, header included."""
    view, step = memoryview(frame), size - _HEADER.size
    for offset in range(0, len(frame), step):
        yield _HEADER.pack(number % 2**32, offset, len(frame)) + view[offset : offset + step]


@attrs.define
class _Partial:
    number: int
    total: int
    heard: float
    size: int = 0
    cost: int = 0
    fragments: list[memoryview] = attrs.field(factory=list)


class Assembler:
    """A sender has one frame under way. A gap in it loses that frame and no other."""

    def __init__(self, largest: int, budget: int) -> None:
        self._largest, self._budget = largest, budget
        self._partials: dict[bytes, _Partial] = {}  # Longest silent first.
        self.held = 0

    def add(self, sender: bytes, fragment: bytes, now: float) -> bytes | None:
        """The frame that this fragment completes, if any."""
        partial = self._release(sender)
        self.expire(now)
        if len(fragment) <= _HEADER.size:
            return None
        number, offset, total = _HEADER.unpack_from(fragment)
        if offset == 0:
            partial = _Partial(number, total, now)
        if partial is None or (partial.number, partial.size, partial.total) != (number, offset, total):
            return None
        partial.fragments.append(memoryview(fragment)[_HEADER.size :])
        partial.size += len(fragment) - _HEADER.size
        partial.cost += len(fragment) + _UPKEEP
        partial.heard = now
        if total > self._largest or partial.size > total:
            return None
        if partial.size == total:
            return b"".join(partial.fragments)
        # Giving this frame up makes room for the others, so some always get through.
        if self.held + partial.cost <= self._budget:
            self._partials[sender] = partial
            self.held += partial.cost
        return None

    def expire(self, now: float) -> None:
        """Forgets the frames of senders that have gone silent."""
        while self._partials:
            sender, partial = next(iter(self._partials.items()))
            if now < partial.heard + _STALE_SECONDS:
                return
            self._release(sender)

    def _release(self, sender: bytes) -> _Partial | None:
        partial = self._partials.pop(sender, None)
        self.held -= partial.cost if partial else 0
        return partial
