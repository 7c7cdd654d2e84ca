"""Stops admitting clients while the process is near its limit of open files, so that a server can still save.

ZeroMQ accepts on a thread of its own until no file can be opened, and has no way to pause. So the listener's
descriptor is pointed at a socket that nobody dials, and the surplus waits in the real one's backlog.
"""

import contextlib
import os
import resource
import secrets
import socket as sockets
import threading

import zmq
from zmq.utils.monitor import parse_monitor_message

from relayrl_transport_zmq.channel import log

_SPARE, _HEADROOM = 8, 2


class Admission:
    """Make it before the socket is bound. It needs Linux."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        reports = f"inproc://relayrl-admission-{secrets.token_hex(8)}"
        socket.monitor(reports, zmq.Event.LISTENING | zmq.Event.ACCEPTED | zmq.Event.MONITOR_STOPPED)
        self._socket, self._monitor = socket, socket.context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0
        self._monitor.connect(reports)
        self._idle = sockets.socket(sockets.AF_UNIX)
        self._idle.bind("")
        self._idle.listen()
        self._idle.setblocking(False)
        self._spares: list[int] = []
        self._listener = self._real = -1
        self._paused = self._said = False
        self._take_spares()
        self._thread = threading.Thread(target=self._watch, name="relayrl-admission", daemon=True)
        self._thread.start()

    def _take_spares(self) -> None:
        with contextlib.suppress(OSError):
            while len(self._spares) < _SPARE:
                self._spares.append(os.dup(self._idle.fileno()))

    def _free_spares(self) -> None:
        while self._spares:
            os.close(self._spares.pop())

    def _watch(self) -> None:
        while True:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            if not self._monitor.poll(1000 if self._paused else None):
                if limit - _count_open() >= _SPARE + 2 * _HEADROOM:
                    self._take_spares()
                    os.dup2(self._real, self._listener, inheritable=False)
                    self._paused = False
                continue
            event = parse_monitor_message(self._monitor.recv_multipart())
            if event["event"] == zmq.Event.MONITOR_STOPPED:
                return
            if event["event"] == zmq.Event.LISTENING:
                self._listener, self._real = event["value"], os.dup(event["value"])
            elif (
                not self._paused and event["value"] >= limit - _HEADROOM - 1
            ):  # The lowest free one is taken.
                self._pause(limit)

    def _pause(self, limit: int) -> None:
        os.dup2(self._idle.fileno(), self._listener, inheritable=False)
        self._paused = True
        self._free_spares()
        if not self._said:
            self._said = True
            log.warning(
                "The server is at its limit of %d open files, so further clients wait until others leave. "
                "Raise the limit with ulimit -n, or LimitNOFILE under systemd.",
                limit,
            )

    def close(self) -> None:
        self._socket.monitor(None, 0)
        self._thread.join()
        self._monitor.close(0)
        if self._real >= 0:
            os.dup2(self._real, self._listener, inheritable=False)
            os.close(self._real)
        self._free_spares()
        self._idle.close()


def _count_open() -> float:
    try:
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    except OSError:
        return float("inf")
