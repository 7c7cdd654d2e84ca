"""The sinks of one config, written to as one."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator

from relayrl_core.config.config import Config
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import RelayError
from relayrl_core.plugins.sink import Sink

Writes = collections.deque[tuple[Trajectory, int]]
"""Trajectories, each with the index of the sink that is to get it."""


class Sinks:
    """Any thread may call these methods; each sink sees one call at a time."""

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

    def __bool__(self) -> bool:
        return bool(self.members)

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

        What is left to write waits in `unwritten`. Threads that write at once must each pass their own.
        """
        writes = self._unwritten if unwritten is None else unwritten
        writes.extend(itertools.product(trajectories, range(len(self.members))))
        while writes:
            trajectory, index = writes[0]
            with self._using(index) as sink:
                sink.write(trajectory)
            writes.popleft()

    def call(self, method: str, *arguments: object) -> None:
        """Calls a method of every open sink that has it, even if one of the sinks fails."""
        with contextlib.ExitStack() as stack:
            for index, sink in enumerate(self.members):
                if hasattr(sink, method):
                    stack.callback(self._call_one, index, method, arguments)

    def _call_one(self, index: int, method: str, arguments: tuple[object, ...]) -> None:
        with self._using(index) as sink:
            if index >= self._closed:
                getattr(sink, method)(*arguments)

    def flush(self) -> None:
        self.call("flush")

    def close(self) -> None:
        self.flush()
        while self._closed < len(self.members):
            with self._using(self._closed) as sink:
                sink.close()
                self._closed += 1
