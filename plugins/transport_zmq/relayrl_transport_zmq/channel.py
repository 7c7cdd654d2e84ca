"""What both sides do with their socket: bounded sending, whole frames, and a wait that can be ended."""

import contextlib
import logging
import math
import secrets
import socket as sockets
import time

import zmq

from relayrl_core import Bytes

log = logging.getLogger("relayrl.transport.zmq")

LINGER_MS = 1000
LARGE = 256 << 10
"""A frame of this size is not copied, and counts against its peer's bytes in flight."""
_CURVE_OVERHEAD = 64
# Plain numbers, since arithmetic on pyzmq's enums costs more than sending a small frame.
_NOW, _MORE, _READABLE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.POLLIN)
_EVENTS = zmq.EVENTS


def open_monitor(socket: zmq.Socket[bytes], events: int) -> zmq.Socket[bytes]:
    """A socket that receives those of `socket`'s events."""
    address = f"inproc://relayrl-monitor-{secrets.token_hex(8)}"
    socket.monitor(address, events)
    monitor: zmq.Socket[bytes] = socket.context.socket(zmq.PAIR)
    monitor.rcvhwm = 0  # No limit, since a full monitor would block every socket of the context.
    monitor.connect(address)
    return monitor


class Channel:
    def __init__(self, socket: zmq.Socket[bytes], largest: int, *, routed: bool) -> None:
        self._socket, self._largest, self._routed = socket, largest, routed
        socket.maxmsgsize = largest + _CURVE_OVERHEAD
        socket.sndhwm, socket.rcvhwm = 1024, 64
        socket.linger = LINGER_MS
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 30, 10
        self._in_flight: list[tuple[zmq.MessageTracker, bytes, int]] = []
        self._wake_reader, self._wake_writer = sockets.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        self._watched: list[tuple[zmq.Socket[bytes] | int, int]] = [
            (socket, _READABLE),
            (self._wake_reader.fileno(), _READABLE),
        ]
        self._warned = False

    def send(self, frame: Bytes, peer: bytes) -> None:
        size = memoryview(frame).nbytes
        if size > self._largest:
            log.warning("Dropped a frame of %d bytes, over twice transport.max_megabytes.", size)
            return
        if size >= LARGE and not self._has_room(peer, size):
            return
        try:
            if self._routed:
                self._socket.send(peer, _MORE)
            if size < LARGE:
                self._socket.send(frame, _NOW)
            else:
                # `bytes` copies only a buffer that the caller could change while it waits to leave.
                tracker = self._socket.send(bytes(frame), _NOW, copy=False, track=True)
                assert tracker is not None
                self._in_flight.append((tracker, peer, size))
        except zmq.Again:
            pass  # The peer's queue is full, and the link will send the frame again.

    def _has_room(self, peer: bytes, size: int) -> bool:
        """Limits a peer's unsent bytes. ZeroMQ's own limit counts frames, whatever their size."""
        self._in_flight = [each for each in self._in_flight if not each[0].done]
        waiting = sum(length for _, owner, length in self._in_flight if owner == peer)
        return waiting + size <= max(2 * self._largest, 64 << 20)

    def take(self) -> tuple[bytes, Bytes] | None:
        """The next frame, without waiting. None if there is none, or the message is not RelayRL's."""
        if not self._socket.get(_EVENTS) & _READABLE:  # type: ignore[operator]
            return None
        peer = self._socket.recv() if self._routed else b""
        part = self._socket.recv(copy=False)
        if not part.more and len(part) <= self._largest:
            return peer, part.buffer if len(part) >= LARGE else part.bytes
        while part.more:
            part = self._socket.recv(copy=False)
        if not self._warned:
            self._warned = True
            log.warning("Ignoring messages that are too large or have several parts: they are not RelayRL's.")
        return None

    def watch(self, other: zmq.Socket[bytes]) -> None:
        """A message for `other` ends a `wait` too."""
        self._watched.append((other, _READABLE))

    def wait(self, deadline: float, longest: float = 60.0) -> bool:
        """Waits for a message, for up to `longest` seconds. False after the deadline or a `wake`."""
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        for ready, _ in zmq.zmq_poll(self._watched, math.ceil(min(left, longest) * 1000)):
            if isinstance(ready, int):
                self._wake_reader.recv(65536)
                return False
        return True

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # The channel is closed, or its buffer is full of earlier wakes.
            self._wake_writer.send(b"!")

    def close(self) -> None:
        self._socket.close()
        self._wake_writer.close()
        self._wake_reader.close()
