"""The sinks of one config, written to as one."""

import collections
import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence

import attrs

from relayrl_core.config.config import Choice
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import RelayError
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.sink import Sink


@attrs.define
class Delivery:
    """A trajectory on its way, and how many of the sinks already have it."""

    trajectory: Trajectory
    reached: int = 0


class Sinks:
    """Any thread may call it; each sink sees one call at a time."""

    def __init__(self, choices: Sequence[Choice], context: Context) -> None:
        self._names = [choice.name for choice in choices]
        self._locks = [threading.Lock() for _ in choices]
        self.members: list[Sink] = []
        with contextlib.ExitStack() as on_failure:
            for choice in choices:
                self.members.append(choice.build(context))
                on_failure.callback(self.members[-1].close)
            on_failure.pop_all()
        self._unwritten: collections.deque[Delivery] = collections.deque()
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

    def deliver(self, delivery: Delivery) -> None:
        """After a failure, another call goes on from the sink that failed."""
        while delivery.reached < len(self.members):
            with self._using(delivery.reached) as sink:
                sink.write(delivery.trajectory)
            delivery.reached += 1

    def write(self, trajectories: Iterable[Trajectory]) -> None:
        """For one thread that has no buffer of its own: what fails is tried again by the next call."""
        self._unwritten.extend(map(Delivery, trajectories))
        while self._unwritten:
            self.deliver(self._unwritten[0])
            self._unwritten.popleft()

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
