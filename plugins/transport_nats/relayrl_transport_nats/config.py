"""The keys of `[transport]` for NATS."""

import re
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import Secret, setting, within

_ADDRESS = re.compile(r"(?:nats|tls)://([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", re.ASCII)


def host_of(address: str) -> str:
    return match[1].strip("[]") if (match := _ADDRESS.fullmatch(address)) else ""


def _check_address(_: Any, __: Any, text: str | None) -> None:
    if text is None or "@" in text:  # A validator's error shows the value, so the class refuses that one.
        return
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match[2] or 4222) < 65536:
        raise ValueError('it must be like "nats://127.0.0.1:4222" or "tls://broker:4222"')


def _check_subject(_: Any, __: Any, text: str) -> None:
    if not re.fullmatch(r"[\w-]{1,64}", text, re.ASCII):
        raise ValueError('it must be 1 to 64 letters, digits, "-" or "_"')


@attrs.frozen(kw_only=True)
class NatsConfig:
    address: str = setting("nats://127.0.0.1:4222", 'The broker. "tls://" insists on TLS.', _check_address)
    inference_address: str | None = setting(None, "The broker for inference, if it differs.", _check_address)
    subject: str = setting("relayrl", "Keeps runs on one broker apart.", _check_subject)
    buffer_megabytes: int = setting(
        256, "The size of the stream and of each queue. Never under 4 times max_megabytes.", within(1, 65536)
    )
    token: Secret | None = setting(None, "The broker's token.")
    user: str | None = setting(None, "A user of the broker, with `password`.")
    password: Secret | None = setting(None, "That user's password.")
    credentials: Secret | None = setting(None, "A .creds file: a user's JWT and seed.")
    tls_ca: Path | None = setting(None, "Who vouches for the broker, in PEM. By default the system's list.")
    tls_certificate: Path | None = setting(None, "Our certificate, for a broker that asks for one.")
    tls_key: Secret | None = setting(None, "The file with that certificate's key.")
    tls_handshake_first: bool = setting(False, "Begin with TLS, for a broker that has handshake_first.")
    insecure: bool = setting(False, "Let a server use a broker beyond loopback without authentication.")

    def __attrs_post_init__(self) -> None:
        for key, address in (("address", self.address), ("inference_address", self.inference_address)):
            if "@" in (address or ""):
                raise ValueError(f"{key} may not hold a secret. Use token, or user and password")
        if (self.user is None) != (self.password is None):
            raise ValueError("give user and password together")
        if sum(each is not None for each in (self.token, self.password, self.credentials)) > 1:
            raise ValueError("give only one of token, password and credentials")
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("give tls_certificate and tls_key together")
        if self.tls_key and not self.tls_key.file:
            raise ValueError('tls_key must be { file = "path" }, as TLS reads keys only from files')

    @property
    def authenticates(self) -> bool:
        return any((self.token, self.password, self.credentials, self.tls_certificate))
