"""The server's endpoint, a ROUTER socket."""

import socket as sockets
import sys
import time

import zmq

from relayrl_core import Bytes
from relayrl_transport_zmq.channel import Channel
from relayrl_transport_zmq.config import Address
from relayrl_transport_zmq.curve import ServerKeys


class ServerEndpoint:
    def __init__(self, address: Address, keys: ServerKeys | None, largest: int) -> None:
        """Raises `OSError` or `ZMQError` if it cannot listen."""
        if address.host != "*" and ":" not in address.host:
            # ZeroMQ looks names up when it connects, but not when it binds.
            address = Address(sockets.gethostbyname(address.host), address.port)
        self._context = zmq.Context()
        socket = self._context.socket(zmq.ROUTER)
        self._channel = Channel(socket, largest, routed=True)
        socket.router_handover = 1  # A client that reconnects keeps its name.
        socket.backlog = 4096
        socket.ipv6 = ":" in address.host
        self._admission = None
        if sys.platform == "linux":
            from relayrl_transport_zmq.admission import Admission

            self._admission = Admission(socket)
        try:
            if keys:
                keys.apply(socket)
            socket.bind(str(address))
        except zmq.ZMQError:
            self.close()
            raise

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        self._channel.send(frame, peer)

    def receive(self, seconds: float) -> tuple[bytes, Bytes] | None:
        deadline = time.monotonic() + seconds
        while (arrival := self._channel.take()) is None and self._channel.wait(deadline):
            pass
        return arrival

    def wake(self) -> None:
        self._channel.wake()

    def close(self) -> None:
        if self._admission is not None:
            self._admission.close()
            self._admission = None
        self._channel.close()
        self._context.term()
