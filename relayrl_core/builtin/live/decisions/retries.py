"""Gives a decision that is asked for again the answer that it got the first time."""

import collections
from typing import NamedTuple

import attrs
import numpy as np

from relayrl_core import Action, Columns, Flags, Spaces, Step, take_rows
from relayrl_core.builtin.live.decisions.ledger import Ledger

_MOST_BYTES, _BYTES_BESIDE_OBSERVATIONS = 32 << 20, 1500


@attrs.define(eq=False)
class _StoredAction(Action):
    """The ledger has the log-probability, but not the distribution that `Action` works it out from."""

    stored_log_prob: float | None = None

    @property
    def log_prob(self) -> float | None:
        return self.stored_log_prob


class _Remembered(NamedTuple):
    made: int
    step: Step
    size: int


def _asks_the_same(step: Step, observations: Columns, masks: Flags | None) -> bool:
    # A batch gives an unmasked step a mask that allows everything, so such a mask counts as no mask.
    ours, theirs = (None if each is None or each.all() else each.tobytes() for each in (step.masks, masks))
    return (
        ours == theirs
        and step.observations.keys() == observations.keys()
        and all(
            np.array_equal(column[0], observations[path][0]) for path, column in step.observations.items()
        )
    )


def stored_answer(ledger: Ledger, key: str, asked: Step, spaces: Spaces) -> Action | None:
    """The answer of the key's open decision in the ledger, if that had the same observation and mask as `asked`."""
    if (found := ledger.find_open(key, asked.observations, spaces)) is None:
        return None
    batch, row = found
    observations, masks = (take_rows(each, slice(row, row + 1)) for each in (batch.observations, batch.masks))
    if batch.spaces != spaces or not _asks_the_same(asked, observations, masks):
        return None
    return _StoredAction(
        spaces.actions.row(batch.actions, row),
        asked.output[0, ...].copy(),
        int(batch.versions[row]),
        stored_log_prob=None if batch.log_probs is None else float(batch.log_probs[row]),
    )


class RecentDecisions:
    """Each key's last decision, until a ledger in this process holds it. The oldest are dropped at 32 MiB."""

    def __init__(self, window_seconds: float) -> None:
        self._window, self._size = window_seconds * 1e9, 0
        self._by_key: collections.OrderedDict[str, _Remembered] = collections.OrderedDict()

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def find(self, key: str, asked: Step, now: int) -> Step | None:
        """The step that `asked` is a retry of. Times are in nanoseconds."""
        last = self._by_key.get(key)
        if last is None or now - last.made >= self._window:
            return None
        return last.step if _asks_the_same(asked, last.step.observations, last.step.masks) else None

    def add(self, key: str, made: int, step: Step) -> None:
        if key in self._by_key:
            self._size -= self._by_key.pop(key).size
        size = _BYTES_BESIDE_OBSERVATIONS + sum(column.nbytes for column in step.observations.values())
        self._by_key[key], self._size = _Remembered(made, step, size), self._size + size
        while self._size > _MOST_BYTES:
            self._size -= self._by_key.popitem(last=False)[1].size

    def remove(self, key: str, made: int) -> None:
        """Forgets the decision that was `made` at that time. A newer decision of the same key stays."""
        if (last := self._by_key.get(key)) is not None and last.made == made:
            self._size -= self._by_key.pop(key).size
