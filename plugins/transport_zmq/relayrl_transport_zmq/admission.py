"""Stops admitting clients while the process is near its limit of open files, so that a server can still save.

ZeroMQ accepts on a thread of its own until no file can be opened, and has no way to pause. So the listener's
descriptor is pointed at a socket that nobody dials, and further clients wait in the real one's backlog.
A few spare descriptors are held in reserve, and are freed at that moment for the server's own files.
"""

import contextlib
import os
import resource
import socket as sockets
import threading

import zmq
from zmq.utils.monitor import recv_monitor_message

from relayrl_transport_zmq.channel import log, open_monitor

_SPARE, _HEADROOM = 8, 2


class Admission:
    """Make it before the socket is bound. It needs Linux."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        events = zmq.Event.LISTENING | zmq.Event.ACCEPTED | zmq.Event.MONITOR_STOPPED
        self._socket, self._monitor = socket, open_monitor(socket, events)
        self._decoy = sockets.socket(sockets.AF_UNIX)
        self._decoy.bind("")
        self._decoy.listen()
        self._decoy.setblocking(False)
        self._spares: list[int] = []
        self._listener = self._real_listener = -1
        self._paused = self._warned = False
        self._take_spares()
        self._thread = threading.Thread(target=self._watch, name="relayrl-admission", daemon=True)
        self._thread.start()

    def _take_spares(self) -> None:
        with contextlib.suppress(OSError):
            while len(self._spares) < _SPARE:
                self._spares.append(os.dup(self._decoy.fileno()))

    def _free_spares(self) -> None:
        while self._spares:
            os.close(self._spares.pop())

    def _watch(self) -> None:
        while True:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            if not self._monitor.poll(1000 if self._paused else None):
                if limit - _count_open() >= _SPARE + 2 * _HEADROOM:
                    self._take_spares()
                    os.dup2(self._real_listener, self._listener, inheritable=False)
                    self._paused = False
                continue
            event = recv_monitor_message(self._monitor)
            if event["event"] == zmq.Event.MONITOR_STOPPED:
                return
            if event["event"] == zmq.Event.LISTENING:
                self._listener, self._real_listener = event["value"], os.dup(event["value"])
            # A new connection gets the lowest free descriptor, so a high one means that few are left.
            elif not self._paused and event["value"] >= limit - _HEADROOM - 1:
                self._pause(limit)

    def _pause(self, limit: int) -> None:
        os.dup2(self._decoy.fileno(), self._listener, inheritable=False)
        self._paused = True
        self._free_spares()
        if not self._warned:
            self._warned = True
            log.warning(
                "The server is at its limit of %d open files, so further clients wait until others leave. "
                "Raise the limit with ulimit -n, or LimitNOFILE under systemd.",
                limit,
            )

    def close(self) -> None:
        self._socket.monitor(None, 0)
        self._thread.join()
        self._monitor.close(0)
        if self._real_listener >= 0:
            os.dup2(self._real_listener, self._listener, inheritable=False)
            os.close(self._real_listener)
        self._free_spares()
        self._decoy.close()


def _count_open() -> float:
    try:
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    except OSError:
        return float("inf")
