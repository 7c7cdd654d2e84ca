"""What the plugins that carry and transform the link's frames build."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

import numpy as np

import relayrl_core as core
from relayrl_core.data.arrays import Array

Bytes = bytes | bytearray | memoryview
Service = Literal["training", "inference"]


class Endpoint(Protocol):
    """One side of a connection. One thread at a time uses it, but any may call `wake`.

    A frame arrives whole or not at all, and as a rule in order. A frame may be lost or repeated: the
    link resends and drops duplicates. An endpoint reconnects by itself, for ever, and its memory is bounded.
    """

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        """Never waits for a slow or absent peer. A server names the `peer`; a client has only one."""

    def receive(self, seconds: float) -> tuple[bytes, Bytes] | None:
        """The next frame and its sender, or None after `seconds` or a `wake`.

        Raises `RelayError` for what trying again cannot mend, such as refused credentials.
        """

    def wake(self) -> None:
        """Ends the present `receive`, or else the next one that would wait."""

    def close(self) -> None:
        """Gives frames that were just sent a moment to leave, and never hangs."""


class Transport(Protocol):
    """Moves bytes. It carries frames of up to twice `Context.frame_limit` and drops larger ones.

    The margin lets a frame that is somewhat too large arrive, so that the link can tell its sender why it is refused.
    """

    def listen(self, service: Service) -> Endpoint:
        """Raises `RelayError` if the address is in use, or a broker is absent for `Context.connect_seconds`."""

    def connect(self, service: Service) -> Endpoint:
        """The server need not be there yet. A broker must appear within `Context.connect_seconds`."""


class Codec(Protocol):
    """Transforms whole frames. Several threads may call it at once."""

    @property
    def stage(self) -> Literal["compress", "check", "encrypt"]:
        """Codecs are applied in the order of these stages, and a stage takes one."""

    def encode(self, data: Bytes) -> Bytes: ...

    def decode(self, data: Bytes, limit: int) -> Bytes:
        """Raises `RelayError` if the data is damaged, or before it would grow past `limit` bytes."""


class ObservationCodec(Protocol):
    """Transforms each floating-point array of observations, [rows, ...], before a frame is made of it."""

    @property
    def stage(self) -> Literal["observations"]: ...

    def encode(self, array: Array) -> Bytes: ...

    def decode(self, data: Bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        """Raises `RelayError` if the data is damaged. The link has checked that the result is within its limit."""


class Launcher(Protocol):
    def launch(self, job: bytes, count: int) -> Endpoint:
        """Keeps `count` processes in `run_collector(job, endpoint)`, and returns the other side of their endpoints.

        A process that dies is replaced; one whose `run_collector` returns is not. If processes keep dying,
        `receive` raises `RelayError` with the cause. `close` ends them all, and so does this process's death.
        """


class Server(Protocol):
    """A server that can do without `[transport]` has the attribute `needs_transport = False`."""

    def serve(self, station: "core.ServerContext") -> "core.Report | Mapping[str, Any]":
        """Works until it is done or `station.interrupted()`, and returns what `--json` prints."""
