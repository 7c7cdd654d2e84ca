"""CURVE keys, and the allow-list that decides which clients a server admits."""

import contextlib
import re
import struct
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs
import zmq
from zmq.utils import z85

from relayrl_core import ConfigError, Secret
from relayrl_transport_zmq.channel import log
from relayrl_transport_zmq.config import ZmqConfig

_HOW_TO_MAKE = "Make a pair with `relayrl keys pair NAME`."


def _key(text: str, where: str) -> bytes:
    """The key in Z85. The text may be a secret, so no error shows it."""
    with contextlib.suppress(struct.error):
        if re.fullmatch(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}", text):
            z85.decode(text.encode())
            return text.encode()
    raise ConfigError(f"{where} does not hold a CURVE key (40 characters of Z85). {_HOW_TO_MAKE}")


def _secret_key(secret: Secret, key: str) -> bytes:
    return _key(secret.read(), f"transport.{key}: {secret}")


def _public_keys(paths: Iterable[Path], key: str) -> Iterator[bytes]:
    for path in paths:
        for file in sorted(path.glob("*.pub")) if path.is_dir() else [path]:
            try:
                words = file.read_text("ascii", "replace").split()
            except OSError as cause:
                raise ConfigError(
                    f"transport.{key}: cannot read {file}: {cause.strerror}. {_HOW_TO_MAKE}"
                ) from cause
            yield from (_key(word, f"transport.{key}: {file}") for word in words)


@attrs.frozen
class ClientKeys:
    secret: bytes = attrs.field(repr=False)
    server: bytes

    @classmethod
    def read(cls, config: ZmqConfig) -> "ClientKeys | None":
        if config.client_secret_key is None and config.server_public_key is None:
            return None
        if config.client_secret_key is None or config.server_public_key is None:
            raise ConfigError(
                f"A client needs both transport.client_secret_key and transport.server_public_key. {_HOW_TO_MAKE}"
            )
        found = list(_public_keys([config.server_public_key], "server_public_key"))
        if len(found) != 1:
            raise ConfigError(
                f"transport.server_public_key: {config.server_public_key} holds {len(found)} keys. "
                "Name the server's own .pub file."
            )
        return cls(_secret_key(config.client_secret_key, "client_secret_key"), found[0])

    def apply(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_secretkey = self.secret
        socket.curve_publickey = zmq.curve_public(self.secret)
        socket.curve_serverkey = self.server


@attrs.frozen
class ServerKeys:
    secret: bytes = attrs.field(repr=False)
    allowed: frozenset[bytes]

    @classmethod
    def read(cls, config: ZmqConfig) -> "ServerKeys | None":
        # A config with only the client's keys expects a locked server, so it must not start an open one.
        has_client_keys = config.server_public_key or config.client_secret_key
        if not (config.server_secret_key or config.allowed_clients or has_client_keys):
            return None
        if config.server_secret_key is None:
            raise ConfigError(f"A server with keys needs transport.server_secret_key. {_HOW_TO_MAKE}")
        allowed = frozenset(_public_keys(config.allowed_clients, "allowed_clients"))
        if not allowed:
            raise ConfigError(
                "transport.allowed_clients holds no key, so no client could connect. List their .pub files."
            )
        return cls(_secret_key(config.server_secret_key, "server_secret_key"), allowed)

    def apply(self, socket: zmq.Socket[bytes]) -> None:
        """Admits only the allowed clients, until the socket's context ends. Call it once for a context."""
        requests = socket.context.socket(zmq.REP)
        requests.linger = 0
        requests.bind("inproc://zeromq.zap.01")
        # In a thread of its own, so that clients can join while the server is busy learning.
        threading.Thread(target=self._guard, args=(requests,), name="relayrl-zap", daemon=True).start()
        socket.zap_domain = b"relayrl"
        socket.curve_secretkey = self.secret
        socket.curve_server = True

    def _guard(self, requests: zmq.Socket[bytes]) -> None:
        """Answers in the ZeroMQ Authentication Protocol (RFC 27)."""
        last_refused = None
        with requests, contextlib.suppress(zmq.ContextTerminated):
            while True:
                version, number, _, origin, _, mechanism, *credentials = requests.recv_multipart()
                admitted = mechanism == b"CURVE" and z85.encode(credentials[0]) in self.allowed
                if not admitted and credentials != last_refused:
                    last_refused = credentials
                    log.warning(
                        "Refused a client at %s: its key is not in transport.allowed_clients.",
                        origin.decode(errors="replace"),
                    )
                requests.send_multipart([version, number, b"200" if admitted else b"400", b"", b"", b""])
