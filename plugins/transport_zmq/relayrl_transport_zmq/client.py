"""A client's endpoint: a DEALER socket, and a monitor that tells whether the server has let it in."""

import contextlib
import math
import os
import secrets
import threading
import time

import zmq
from zmq.utils.monitor import recv_monitor_message

from relayrl_core import Bytes, RelayError
from relayrl_transport_zmq.channel import LARGE, LINGER_MS, Channel, open_monitor
from relayrl_transport_zmq.config import Address
from relayrl_transport_zmq.curve import ClientKeys

_EARLY_FRAMES = 8
"""Small frames that may wait for a connection, so that a greeting need not be sent twice."""
_REDIAL_SECONDS = 5.0
_FIRST_SILENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 10.0, 320.0
_EVENTS = (
    zmq.Event.HANDSHAKE_SUCCEEDED
    | zmq.Event.DISCONNECTED
    | zmq.Event.HANDSHAKE_FAILED_AUTH
    | zmq.Event.HANDSHAKE_FAILED_PROTOCOL
    | zmq.Event.HANDSHAKE_FAILED_NO_DETAIL
)


class _SharedContext:
    """A process's clients share ZeroMQ's threads. The last to close waits for lingering frames."""

    def __init__(self) -> None:
        self.forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def join(self) -> zmq.Context[zmq.Socket[bytes]]:
        with self._lock:
            if not self._users:
                self._context = zmq.Context()
                self._context.set(zmq.MAX_SOCKETS, min(16384, int(self._context.get(zmq.SOCKET_LIMIT)) - 1))
            self._users += 1
            return self._context

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._context.term()


_shared = _SharedContext()


class ClientEndpoint:
    def __init__(self, address: Address, keys: ClientKeys | None, largest: int, patience: float) -> None:
        """If the server hangs up on every handshake for `patience` seconds, that counts as a refusal."""
        self._address, self._has_keys, self._patience = str(address), keys is not None, patience
        self._socket = socket = _shared.join().socket(zmq.DEALER)
        self._channel = Channel(socket, largest, routed=False)
        socket.routing_id = secrets.token_hex(8).encode()
        socket.reconnect_ivl, socket.reconnect_ivl_max = 50, 500
        # TCP's keepalive ignores a connection that has data under way. libzmq's own heartbeats abort the
        # process if the peer closes while our queue is full. So we dial again when what we send gets no answer.
        self._silence_limit, self._unanswered_since = _FIRST_SILENCE_SECONDS, math.inf
        socket.ipv6 = ":" in address.host
        if keys:
            keys.apply(socket)
        # ZMQ_IMMEDIATE is left off: it discards frames that the server sent just before it closed.
        self._monitor = open_monitor(socket, _EVENTS)
        self._channel.watch(self._monitor)
        self._connected = self._ever_connected = False
        self._early_frames = 0
        self._events_read_at = self._dialled_at = time.monotonic()
        self._first_hang_up: float | None = None
        self._refusal: str | None = None
        try:
            socket.connect(self._address)
        except zmq.ZMQError:
            self.close()
            raise

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        self._read_events()
        if not self._connected:
            if self._early_frames >= _EARLY_FRAMES or (self._early_frames and len(frame) >= LARGE):
                return
            self._early_frames += 1
        elif self._unanswered_since == math.inf:
            self._unanswered_since = time.monotonic()
        self._channel.send(frame, b"")

    def receive(self, seconds: float) -> tuple[bytes, Bytes] | None:
        deadline = time.monotonic() + seconds
        woken = False
        while (arrival := self._channel.take()) is None:
            self._read_events(force=woken)
            if self._refusal:
                raise RelayError(f"The server at {self._address} {self._refusal}")
            if not self._connected and time.monotonic() > self._dialled_at + _REDIAL_SECONDS:
                self._redial()
            elif time.monotonic() > self._unanswered_since + self._silence_limit:
                # Wait longer next time: the server may be in a long update, or a large frame may be slow.
                self._silence_limit = min(2 * self._silence_limit, _LONGEST_SILENCE_SECONDS)
                self._connected, self._unanswered_since = False, math.inf
                self._redial()
            if not self._channel.wait(deadline, _REDIAL_SECONDS):
                break
            woken = True
        if arrival is not None:
            self._unanswered_since = math.inf
        return arrival

    def _read_events(self, *, force: bool = False) -> None:
        now = time.monotonic()
        if self._connected and not force and now < self._events_read_at + 0.05:
            return
        self._events_read_at = now
        while self._monitor.poll(0):
            self._handle_event(recv_monitor_message(self._monitor)["event"], now)

    def _handle_event(self, event: int, now: float) -> None:
        if event == zmq.Event.HANDSHAKE_SUCCEEDED:
            self._connected = self._ever_connected = True
            self._early_frames, self._refusal = 0, None
        elif event == zmq.Event.DISCONNECTED:
            if self._connected:
                self._connected, self._dialled_at = False, now
                self._unanswered_since = math.inf
        elif event == zmq.Event.HANDSHAKE_FAILED_AUTH:
            self._refusal = (
                "refused transport.client_secret_key. "
                "Add its public key to the server's transport.allowed_clients."
            )
        elif event == zmq.Event.HANDSHAKE_FAILED_PROTOCOL:
            self._refusal = self._mismatch()
        elif not self._ever_connected:
            # A server hangs up if we have the wrong server key, but also if it is shutting down.
            self._first_hang_up = self._first_hang_up or now
            if now > self._first_hang_up + self._patience:
                self._refusal = self._mismatch()

    def _mismatch(self) -> str:
        if self._has_keys:
            return (
                "refused the handshake. Check that it is a RelayRL server with keys, "
                "and that transport.server_public_key is its key."
            )
        return (
            "refused the handshake. If it is a RelayRL server it wants keys: "
            "set transport.client_secret_key and transport.server_public_key."
        )

    def _redial(self) -> None:
        """ZeroMQ never reconnects after a breach of protocol, such as an oversized frame."""
        self._socket.linger = 0
        with contextlib.suppress(zmq.ZMQError):  # ZeroMQ may have dropped the address already.
            self._socket.disconnect(self._address)
        self._socket.linger = LINGER_MS
        self._socket.connect(self._address)
        self._dialled_at, self._early_frames = time.monotonic(), 0

    def wake(self) -> None:
        self._channel.wake()

    def close(self) -> None:
        if self._socket.closed:
            return
        self._read_events(force=True)
        if not self._connected:
            self._socket.linger = 100 if self._early_frames and not self._refusal else 0
        self._socket.monitor(None, 0)
        self._monitor.close(0)
        self._channel.close()
        _shared.leave()
