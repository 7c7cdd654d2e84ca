"""The sinks of one config, written to as one."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import attrs

from relayrl_core.config.config import Choice
from relayrl_core.data.arrays import Integers
from relayrl_core.data.batch import Batch
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.errors import RelayError
from relayrl_core.link.outbox import Outbox
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.sink import Sink


@attrs.define
class Delivery:
    """Trajectories on their way to the sinks, or a function that makes them when their turn comes."""

    trajectories: list[Trajectory] | Callable[[], list[Trajectory]]
    writes: int = 0
    """Each trajectory takes one for each sink."""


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
        self._unwritten: Outbox[Delivery] = Outbox()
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

    def deliver(self, outbox: Outbox[Delivery]) -> None:
        """Writes the oldest item, if there is one. After a failure, another call goes on from the sink that failed."""
        for delivery in itertools.islice(outbox.peek(), 1):
            if callable(delivery.trajectories):
                delivery.trajectories = delivery.trajectories()
            while delivery.writes < len(delivery.trajectories) * len(self.members):
                number, index = divmod(delivery.writes, len(self.members))
                with self._using(index) as sink:
                    sink.write(delivery.trajectories[number])
                delivery.writes += 1
            outbox.acknowledge()

    def write(self, trajectories: Iterable[Trajectory]) -> None:
        """For one thread that has no outbox of its own: what fails is tried again by the next call."""
        self._unwritten.put(Delivery(list(trajectories)))
        while self._unwritten:
            self.deliver(self._unwritten)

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
