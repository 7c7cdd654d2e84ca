"""Gets unfinished episodes to the learner and onto the disk, without any work for idle actors."""

import collections
import sys
import threading
import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from relayrl_core import Batch, Integers, Sinks
from relayrl_core.builtin.live.agent.episode import Piece, join_pieces

_SECONDS_FOR_BUSY_ACTORS = 0.2


class ActiveActor(Protocol):
    due: bool

    def send_unfinished(self) -> None: ...


class Unfinished:
    """A draft is a copy of the steps so far, which a file sink keeps until the whole trajectory comes."""

    def __init__(self, sinks: Sinks) -> None:
        self._sinks, self._lock = sinks, threading.RLock()
        self.active: set[ActiveActor] = set()
        """The actors that have acted since they were last visited."""
        self.pieces: collections.deque[tuple[Piece, int]] = collections.deque()
        """Actors' drafts, each with the step at which its trajectory begins."""
        self.batches: collections.deque[tuple[Batch, int]] = collections.deque()
        """Batches from actors' own environments, each with the length at which episodes are cut."""
        self._unwritten: collections.deque[tuple[Batch, Integers]] = collections.deque()

    def send(self) -> None:
        """If a sink fails, this raises, and what the sink did not take waits for the next call."""
        with self._lock:
            self._visit_actors()
            self._unwritten += [*self._from_pieces(), *self._from_batches()]
            while self._unwritten:
                self._sinks.call("draft", *self._unwritten[0])  # A sink may get a draft twice.
                self._unwritten.popleft()

    def _visit_actors(self) -> None:
        deadline, actors = time.monotonic() + _SECONDS_FOR_BUSY_ACTORS, list(self.active)
        while True:
            for actor in actors:
                actor.send_unfinished()
            if not any(actor.due for actor in actors) or time.monotonic() > deadline:
                return
            time.sleep(0.005)
            actors = [actor for actor in actors if actor.due]

    def _from_pieces(self) -> Iterator[tuple[Batch, Integers]]:
        groups: dict[object, list[tuple[Piece, int]]] = {}
        for piece, start in (self.pieces.popleft() for _ in range(len(self.pieces))):
            groups.setdefault((piece.spaces.text, piece.form), []).append((piece, start))
        for group in groups.values():
            spans = np.array([(start, sys.maxsize) for _, start in group], np.int64)
            yield join_pieces([piece for piece, _ in group]), spans

    def _from_batches(self) -> Iterator[tuple[Batch, Integers]]:
        groups: dict[tuple[int, object], list[Batch]] = {}
        for batch, longest in (self.batches.popleft() for _ in range(len(self.batches))):
            optional = batch.log_probs, batch.carries, batch.states
            form = batch.spaces.text, *(None if column is None else column.shape[1:] for column in optional)
            groups.setdefault((longest, form), []).append(batch)
        for (longest, _), batches in groups.items():
            batch = Batch.concatenate(batches)
            starts, stops = batch.first_steps // longest * longest, batch.first_steps + batch.lengths
            while (reached := starts < stops).any():  # A piece may reach into several trajectories.
                yield batch.select(reached), np.stack([starts, starts + longest], 1)[reached]
                starts = starts + longest
