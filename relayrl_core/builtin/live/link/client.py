"""A thread that drives a `Sender` over an endpoint, so that acting never waits for the network."""

import collections
import functools
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Generic

from relayrl_core import (
    Bytes,
    Config,
    ConfigError,
    Endpoint,
    Experience,
    InputError,
    Message,
    Model,
    Pool,
    RelayError,
    Service,
    ThrottledLog,
    Wire,
)
from relayrl_core.builtin.live.activity.returns import Returns
from relayrl_core.builtin.live.link.outbox import Item, Outbox
from relayrl_core.builtin.live.link.payloads import experience_message, read_models
from relayrl_core.builtin.live.link.receiver import SILENCE_SECONDS
from relayrl_core.builtin.live.link.sender import HEARTBEAT_SECONDS, Sender

_log = logging.getLogger("relayrl")


class Client(Generic[Item]):
    """`pack` is shown the unsent items, and returns one message of the first few, and their number.

    `use_models` runs on the client's thread. If that function raises an `InputError`, the old models stay.
    """

    def __init__(
        self,
        connect: Callable[[], Endpoint],
        wire: Wire,
        greeting: dict[str, Any],
        pack: Callable[[Iterator[Item]], tuple[Message, int]],
        use_models: Callable[[dict[str, Model]], None],
        patience: float,
        pool: Pool | None = None,
    ) -> None:
        self.sender = Sender(
            uuid.uuid4().hex, greeting | {"process": f"{socket.gethostname()}-{os.getpid()}"}, pool
        )
        self.failure: RelayError | None = None
        """The error that ended the client's thread."""
        self.has_model = False
        self.log_refusal = ThrottledLog(logging.ERROR)
        self.metrics: dict[str, Any] = {}
        """The metrics that a child learner last sent."""
        self._take_returns: Callable[[Returns], None] = lambda _: None
        self._wire, self._pack, self._use_models, self._patience = wire, pack, use_models, patience
        self.outbox: Outbox[Item] = Outbox()
        self._in_flight: collections.deque[int] = collections.deque()
        """How many items each unacknowledged message holds."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._unreachable: RelayError | None = None
        """Why the last try to connect failed."""
        self._endpoint: Endpoint | None = None
        self._closing = self._absent = False
        self._heard = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(connect,), name="relayrl-link", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        """The items that are not yet acknowledged."""
        return len(self.outbox)

    @property
    def limit(self) -> int:
        """The bytes in the largest frame that both sides take."""
        return min(self._wire.limit, terms.limit) if (terms := self.sender.terms) else self._wire.limit

    @property
    def silence(self) -> float:
        """The seconds since the learner last answered."""
        return time.monotonic() - self._heard

    @property
    def _unsent(self) -> int:
        return len(self.outbox) - sum(self._in_flight)

    def ask_for_returns(self, take: Callable[[Returns], None]) -> None:
        """From now on, `take` gets what the decisions that a training server closes have earned."""
        self._take_returns, self.sender.wants_returns = take, True

    def put(self, item: Item, steps: int = 0, force: bool = False) -> None:
        with self._lock:
            first = self.outbox.put(item, steps, force) and self._unsent == 1
        # Otherwise the thread is awake, or waits for an answer that makes room.
        if first and self._endpoint is not None:
            self._endpoint.wake()

    def wait(self, done: Callable[[], object], patient: bool = True, seconds: float = float("inf")) -> None:
        """Waits for `done()`, at most `seconds`. Unless `patient`, a server that stays silent is an error."""
        began, earlier = time.monotonic(), self._unreachable
        with self._changed:
            while not done() and (now := time.monotonic()) < began + seconds:
                if self.failure is not None:
                    raise self.failure
                if not patient and (cause := self._unreachable) is not None and cause is not earlier:
                    raise cause
                # A transport that cannot connect says why, a moment after the same deadline.
                grace = 0 if self._endpoint else 5
                if not patient and now - max(began, self._heard) > self._patience + grace:
                    kept = f" {self.backlog} batches are unacknowledged." if self.backlog else ""
                    raise RelayError(
                        f"The learner has not answered for {self._patience:g} s.{kept} Start `relayrl serve "
                        "training` at transport.address, or raise transport.connect_seconds."
                    )
                self._changed.wait(0.05)

    def flush(self) -> None:
        """Waits until all that has been put so far is acknowledged."""
        added = self.outbox.added
        self.wait(lambda: self.outbox.acknowledged >= added, patient=False)

    def close(self) -> None:
        """Disconnects at once. To lose nothing, first wait for the backlog to empty."""
        self._closing = True
        if self._endpoint is not None:
            self._endpoint.wake()
            self._thread.join()

    def _run(self, connect: Callable[[], Endpoint]) -> None:
        try:
            if (endpoint := self._connect(connect)) is None:
                return
            try:
                while not self._closing:
                    self._turn(endpoint)
                if self.sender.terms is not None:
                    endpoint.send(self._wire.encode(self.sender.goodbye()))
            finally:
                endpoint.close()
        except Exception as cause:
            self.failure = as_relay_error(cause, "The link failed")

    def _connect(self, connect: Callable[[], Endpoint]) -> Endpoint | None:
        """Keeps trying, since an agent that has a model goes on acting meanwhile."""
        while self._endpoint is None and not self._closing:
            try:
                self._endpoint, self._unreachable = connect(), None
            except InputError:
                raise
            except RelayError as cause:
                earlier, self._unreachable = self._unreachable, cause
                if earlier is None:
                    _log.warning("The learner cannot be reached yet: %s", cause)
                time.sleep(HEARTBEAT_SECONDS)
        return self._endpoint

    def _turn(self, endpoint: Endpoint) -> None:
        sender = self.sender
        while sender.has_room and self._unsent:
            batch, items = self._pack(self.outbox.peek(sum(self._in_flight)))
            sender.add(batch)
            self._in_flight.append(items)
        for message in sender.outgoing(now := time.monotonic()):
            endpoint.send(frame := self._wire.encode(message))
            if len(frame) > self.limit:  # The frame would be resent for ever, and block later ones.
                raise ConfigError(
                    f"A frame of {len(frame) / 2**20:.1f} MiB is over the limit of the learner, which is "
                    f"{self.limit >> 20} MiB. Raise its transport.max_megabytes."
                )
        if sender.terms and not self._absent and now - self._heard > SILENCE_SECONDS:
            self._absent = True
            _log.warning(
                "The learner is not answering. Its last model stays in use, and experience is kept for it."
            )
        received = endpoint.receive(0 if sender.has_room and self._unsent else max(sender.due - now, 0))
        if received is not None:
            self._take(received[1])
            with self._changed:
                while len(self._in_flight) > sender.unacked:
                    self.outbox.acknowledge(self._in_flight.popleft())
                self._changed.notify_all()

    def _take(self, frame: Bytes) -> None:
        try:
            message = self._wire.decode(frame)
            if message.kind == "figures":
                self.metrics = message.fields
                return
            if message.kind == "returns":
                self._take_returns(Returns.from_message(message))
                return
            if message.kind not in ("unreadable", "refused"):
                if self.sender.receive(message, time.monotonic()):
                    self._use_models(read_models(message))
                    self.has_model = True
                self._heard, self._absent = time.monotonic(), False
                return
        except (InputError, MemoryError) as cause:
            if not self.has_model:
                raise RelayError(
                    f"The learner's answer cannot be used: {str(cause) or 'no memory'}"
                ) from cause
            _log.warning(
                "A message from the learner is refused, and the old model stays: %s",
                str(cause) or "no memory",
            )
            return
        reason = f"The learner refused what was sent: {message.fields.get('reason')!s:.2000}."
        # Anyone could have sent an "unreadable", so a refusal is fatal only on a link that has never worked.
        if message.fields.get("final") and self.sender.terms is None:
            raise ConfigError(reason)
        self.log_refusal("%s", reason)


def one_at_a_time(unsent: Iterator[Experience]) -> tuple[Message, int]:
    return experience_message(next(unsent)), 1


def as_relay_error(cause: Exception, what: str) -> RelayError:
    """For a thread that must hand its failure to a caller."""
    return cause if isinstance(cause, RelayError) else RelayError(f"{what}: {cause!r}")


def connector(config: Config, service: Service) -> Callable[[], Endpoint]:
    """A function that opens a connection over `[transport]`, which must be given."""
    return functools.partial(config.choices["transport"][0].build(config.context()).connect, service)
