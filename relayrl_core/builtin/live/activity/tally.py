"""Counts under names that callers invent, in bounded memory."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
_MOST_KEYS = 1024


class Tally(Generic[Key]):
    """For each key, how often it came and the sum of its values.

    A full tally forgets its rarer half, so a common key stays however many others come. A key that was forgotten
    starts again from zero. Its count is then too low, but its mean is still a fair one.
    """

    def __init__(self) -> None:
        self._entries: dict[Key, tuple[int, float]] = {}

    def __iter__(self) -> Iterator[tuple[Key, int, float]]:
        return ((key, count, total) for key, (count, total) in self._entries.items())

    def add(self, key: Key, count: int = 1, total: float = 0.0) -> None:
        self.merge([(key, count, total)])

    def merge(self, rows: Iterable[tuple[Key, int, float]]) -> None:
        """`rows` may be another tally."""
        entries = self._entries
        for key, count, total in rows:
            old = entries.get(key)
            entries[key] = (count, total) if old is None else (old[0] + count, old[1] + total)
        if len(entries) > _MOST_KEYS:
            self.keep_commonest(_MOST_KEYS // 2)

    def keep_commonest(self, most: int) -> None:
        """The keys that stay are then in order, with the commonest first."""
        self._entries = dict(sorted(self._entries.items(), key=lambda entry: -entry[1][0])[:most])
