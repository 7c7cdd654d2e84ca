"""A client's endpoint: a DEALER socket, and a monitor that tells whether the server has let it in."""

import contextlib
import math
import os
import secrets
import threading
import time

import zmq
from zmq.utils.monitor import parse_monitor_message

from relayrl_core import Bytes, RelayError
from relayrl_transport_zmq.channel import LARGE, LINGER_MS, Channel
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
        """A server that only ever hangs up is taken, after `patience` seconds, to have refused us."""
        self._address, self._has_keys, self._patience = str(address), keys is not None, patience
        self._socket = socket = _shared.join().socket(zmq.DEALER)
        self._channel = Channel(socket, largest, routed=False)
        socket.routing_id = secrets.token_hex(8).encode()
        socket.reconnect_ivl, socket.reconnect_ivl_max = 50, 500
        # TCP's keepalive ignores a connection that has data under way. libzmq's own heartbeats abort the
        # process if the peer closes while our queue is full. So we dial again when what we send gets no answer.
        self._silence, self._unanswered = _FIRST_SILENCE_SECONDS, math.inf
        socket.ipv6 = ":" in address.host
        if keys:
            keys.apply(socket)
        # ZMQ_IMMEDIATE would also keep frames from piling up, but it discards a server's last words.
        reports = f"inproc://relayrl-monitor-{secrets.token_hex(8)}"
        socket.monitor(reports, _EVENTS)
        self._monitor = socket.context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # A full monitor would block every socket of the context.
        self._monitor.connect(reports)
        self._channel.watch(self._monitor)
        self._connected = self._ever_connected = False
        self._early = 0
        self._looked = self._dialled = time.monotonic()
        self._first_hang_up: float | None = None
        self._refusal: str | None = None
        try:
            socket.connect(self._address)
        except zmq.ZMQError:
            self.close()
            raise

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        self._look()
        if not self._connected:
            if self._early >= _EARLY_FRAMES or (self._early and len(frame) >= LARGE):
                return
            self._early += 1
        elif self._unanswered == math.inf:
            self._unanswered = time.monotonic()
        self._channel.send(frame, b"")

    def receive(self, seconds: float) -> tuple[bytes, Bytes] | None:
        deadline = time.monotonic() + seconds
        woken = False
        while (arrival := self._channel.take()) is None:
            self._look(surely=woken)
            if self._refusal:
                raise RelayError(f"The server at {self._address} {self._refusal}")
            if not self._connected and time.monotonic() > self._dialled + _REDIAL_SECONDS:
                self._redial()
            elif time.monotonic() > self._unanswered + self._silence:
                # The cause may be a long update or a slow frame, which must not be cut off for ever.
                self._silence = min(2 * self._silence, _LONGEST_SILENCE_SECONDS)
                self._connected, self._unanswered = False, math.inf
                self._redial()
            if not self._channel.wait(deadline, _REDIAL_SECONDS):
                break
            woken = True
        if arrival is not None:
            self._unanswered = math.inf
        return arrival

    def _look(self, *, surely: bool = False) -> None:
        now = time.monotonic()
        if self._connected and not surely and now < self._looked + 0.05:
            return
        self._looked = now
        while self._monitor.poll(0):
            self._note(parse_monitor_message(self._monitor.recv_multipart())["event"], now)

    def _note(self, event: int, now: float) -> None:
        if event == zmq.Event.HANDSHAKE_SUCCEEDED:
            self._connected = self._ever_connected = True
            self._early, self._refusal = 0, None
        elif event == zmq.Event.DISCONNECTED:
            if self._connected:
                self._connected, self._dialled = False, now
                self._unanswered = math.inf
        elif event == zmq.Event.HANDSHAKE_FAILED_AUTH:
            self._refusal = (
                "refused transport.client_secret_key. "
                "Add its public key to the server's transport.allowed_clients."
            )
        elif event == zmq.Event.HANDSHAKE_FAILED_PROTOCOL:
            self._refusal = self._mismatch()
        elif not self._ever_connected:
            # A server hangs up on a client that has its key wrong, but so does one that is just dying.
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
        with contextlib.suppress(zmq.ZMQError):  # It may have forgotten the address already.
            self._socket.disconnect(self._address)
        self._socket.linger = LINGER_MS
        self._socket.connect(self._address)
        self._dialled, self._early = time.monotonic(), 0

    def wake(self) -> None:
        self._channel.wake()

    def close(self) -> None:
        if self._socket.closed:
            return
        self._look(surely=True)
        if not self._connected:
            self._socket.linger = 100 if self._early and not self._refusal else 0
        self._socket.monitor(None, 0)
        self._monitor.close(0)
        self._channel.close()
        _shared.leave()
