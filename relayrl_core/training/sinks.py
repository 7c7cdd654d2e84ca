"""The sinks of one config, written to as one."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any, cast

from relayrl_core.config.config import Config
from relayrl_core.data.arrays import Integers
from relayrl_core.data.batch import Batch
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import RelayError
from relayrl_core.plugins.sink import Sink

Writes = collections.deque[tuple[Trajectory, int]]
"""Trajectories, each with the index of the sink that is to get it."""


class Sinks:
    """Any thread may call it; each sink sees one call at a time."""

    def __init__(self, config: Config) -> None:
        choices = config.choices.get("sinks", ())
        self._names = [choice.name for choice in choices]
        self._locks = [threading.Lock() for _ in choices]
        self.members: list[Sink] = []
        with contextlib.ExitStack() as on_failure:
            for choice in choices:
                self.members.append(choice.build(config.context()))
                on_failure.callback(self.members[-1].close)
            on_failure.pop_all()
        self._unwritten: Writes = collections.deque()
        self._closed = 0
        self._drafting = [index for index, sink in enumerate(self.members) if hasattr(sink, "draft")]

    def __bool__(self) -> bool:
        return bool(self.members)

    @property
    def take_drafts(self) -> bool:
        return bool(self._drafting)

    @contextlib.contextmanager
    def _using(self, index: int) -> Iterator[Sink]:
        try:
            with self._locks[index]:
                yield self.members[index]
        except Exception as cause:
            raise RelayError(
                f'The sink "{self._names[index]}" failed ({cause}). What it could not write is kept for another try.'
            ) from cause

    def write(self, trajectories: Iterable[Trajectory], unwritten: Writes | None = None) -> None:
        """After a failure, the next call goes on from the sink that failed.

        What is left to write waits in `unwritten`. Each thread but one must bring its own.
        """
        writes = self._unwritten if unwritten is None else unwritten
        writes.extend(itertools.product(trajectories, range(len(self.members))))
        while writes:
            trajectory, index = writes[0]
            with self._using(index) as sink:
                sink.write(trajectory)
            writes.popleft()

    def draft(self, batch: Batch, spans: Integers) -> None:
        """Gives unfinished trajectories to the sinks that have a method of this name. They may get one twice."""
        for index in self._drafting:
            with self._using(index) as sink:
                if index >= self._closed:
                    cast(Any, sink).draft(batch, spans)

    def flush(self) -> None:
        """Flushes every sink, even if one fails."""
        with contextlib.ExitStack() as stack:
            for index in range(self._closed, len(self.members)):
                stack.callback(self._flush, index)

    def _flush(self, index: int) -> None:
        with self._using(index) as sink:
            sink.flush()

    def close(self) -> None:
        self.flush()
        while self._closed < len(self.members):
            with self._using(self._closed) as sink:
                sink.close()
                self._closed += 1
