"""The keys of `[transport]` for ZeroMQ."""

import re
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import Secret, setting


@attrs.frozen
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = re.fullmatch(r"tcp://(\*|[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", text, re.ASCII)
        if not match or not 0 < int(match[2]) < 65536:
            raise ValueError('it must be like "tcp://127.0.0.1:7776"')
        return cls(match[1].strip("[]"), int(match[2]))

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if ":" in self.host else f"tcp://{self.host}:{self.port}"

    def to_dial(self) -> "Address":
        """A server on every interface is, for a client with the same config, on this machine."""
        local = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "localhost": "127.0.0.1", "::": "::1"}
        return Address(local.get(self.host, self.host), self.port)


def _check_address(_: Any, __: Any, text: str | None) -> None:
    if text is not None:
        Address.parse(text)


@attrs.frozen(kw_only=True)
class ZmqConfig:
    address: str = setting("tcp://127.0.0.1:7776", "Where the training server listens.", _check_address)
    inference_address: str | None = setting(
        None, "Where the inference server listens. By default at `address`.", _check_address
    )
    server_secret_key: Secret | None = setting(None, "The server's secret key. Only servers read it.")
    allowed_clients: tuple[Path, ...] = setting(
        (), "Files of clients' public keys, or folders of .pub files. Only servers read them."
    )
    server_public_key: Path | None = setting(None, "The server's .pub file. Only clients read it.")
    client_secret_key: Secret | None = setting(None, "This client's secret key. Only clients read it.")
    insecure: bool = setting(False, "Let a server listen beyond loopback without keys.")
