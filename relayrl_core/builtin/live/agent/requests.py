"""Requests to the inference server, from any number of threads, each with a deadline."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable

from relayrl_core import ConfigError, Endpoint, FrameError, InputError, Message, ModelError, RelayError, Wire
from relayrl_core.builtin.live.link.client import as_relay_error

_FIRST_WAIT = 0.25
_LONGEST_WAIT = 1.0
_SILENT = "Start `relayrl serve inference` at the transport's address, or raise agent.deadline_seconds."
_CLOSED = "The request to the inference server is abandoned: the agent is shut down."


class LateError(RelayError):
    """The inference server did not answer in time."""


def _late(seconds: float, reason: str) -> LateError:
    return LateError(f"The inference server did not answer within the deadline of {seconds:g} s. {reason}")


class Requests:
    """An endpoint serves one thread at a time, so each request that is under way borrows its own."""

    def __init__(self, connect: Callable[[], Endpoint], wire: Wire) -> None:
        self._connect, self._wire = connect, wire
        self._changed = threading.Condition()
        self._idle: list[Endpoint] = []
        self._busy: set[Endpoint] = set()
        self._connecting = self._waiting = 0
        self._failure: RelayError | None = None
        self._understood = False
        self.closed = threading.Event()

    def send(self, request: Message, seconds: float, began: float) -> Message:
        """The reply, within `seconds` of `began`. Raises `LateError`, or another error if waiting would not help."""
        # Nobody can guess the id, so no late or replayed reply is taken for this one's.
        request.fields["id"] = name = secrets.token_hex(12)
        frame, deadline = self._wire.encode(request), began + seconds
        endpoint, sound = self._borrow(seconds, deadline), True
        try:
            reason, send_at, wait = _SILENT, 0.0, min(_FIRST_WAIT, seconds / 2)
            while (now := time.monotonic()) < deadline:
                if self.closed.is_set():
                    raise RelayError(_CLOSED)
                try:
                    if now >= send_at:
                        endpoint.send(frame)
                        send_at, wait = now + wait, min(2 * wait, _LONGEST_WAIT)
                    received = endpoint.receive(min(send_at, deadline) - now)
                except RelayError as cause:
                    sound = False
                    raise LateError(f"The inference server cannot be reached. {cause}") from cause
                if received is None:
                    continue
                try:
                    reply = self._wire.decode(received[1])
                except FrameError as cause:
                    reason = self._unreadable(str(cause), cause.final)
                    continue
                if reply.kind == "unreadable":
                    reason = self._unreadable(
                        str(reply.fields.get("reason")), bool(reply.fields.get("final"))
                    )
                elif reply.fields.get("id") == name:
                    self._understood = True
                    if reply.kind == "error":
                        raise ModelError(
                            f"The inference server refused: {reply.fields.get('reason')!s:.2000}."
                        )
                    if reply.kind != "wait":
                        return reply
                    reason = "It has no model yet: start the training server that it follows."
            raise _late(seconds, reason)
        finally:
            self._give_back(endpoint, sound)

    def _unreadable(self, reason: str, final: bool) -> str:
        text = f"The agent and the inference server cannot read each other: {reason:.2000}."
        # Anyone could have sent such a frame, so the frame is fatal only on a link that has never worked.
        if final and not self._understood:
            raise ConfigError(text)
        return text

    def _borrow(self, seconds: float, deadline: float) -> Endpoint:
        with self._changed:
            self._waiting += 1
            try:
                while not self._idle:
                    if self.closed.is_set():
                        raise RelayError(_CLOSED)
                    if (failure := self._failure) is not None:
                        self._failure = None
                        if isinstance(failure, InputError):
                            raise failure
                        raise LateError(f"The inference server cannot be reached. {failure}") from failure
                    if self._connecting < self._waiting:
                        # Reaching a broker can take longer than a request may.
                        self._connecting += 1
                        threading.Thread(target=self._open_endpoint, name="relayrl-dial", daemon=True).start()
                    if (left := deadline - time.monotonic()) <= 0:
                        raise _late(seconds, "There is no connection yet. Check transport.address.")
                    self._changed.wait(min(left, _LONGEST_WAIT))
            finally:
                self._waiting -= 1
            self._busy.add(endpoint := self._idle.pop())
            return endpoint

    def _open_endpoint(self) -> None:
        failure = None
        try:
            self._give_back(self._connect(), sound=True)
        except Exception as cause:
            failure = as_relay_error(cause, "The link failed")
        with self._changed:
            self._connecting -= 1
            # If no request is waiting, drop the failure: it would be out of date by the next request.
            self._failure = failure if self._waiting else None
            self._changed.notify_all()

    def _give_back(self, endpoint: Endpoint, sound: bool) -> None:
        with self._changed:
            self._busy.discard(endpoint)
            if sound and not self.closed.is_set():
                self._idle.append(endpoint)
                self._changed.notify()
                return
        with contextlib.suppress(RelayError):
            endpoint.close()

    def close(self) -> None:
        """Ends the requests that are in flight, whose threads close their own endpoints."""
        with self._changed:
            self.closed.set()
            idle, self._idle = self._idle, []
            for endpoint in self._busy:
                endpoint.wake()
            self._changed.notify_all()
        for endpoint in idle:
            endpoint.close()
