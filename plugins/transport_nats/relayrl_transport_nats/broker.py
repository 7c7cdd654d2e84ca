"""One attempt to connect to the broker, and the thread in which all of a process's connections run."""

import asyncio
import contextlib
import os
import ssl
import threading
from collections.abc import Callable
from typing import Any

import attrs
from nats import errors
from nats.aio.client import Client

from relayrl_core import RelayError

TRANSIENT = (OSError, errors.Error)
"""Failures that another attempt may mend. They include timeouts."""

_loops: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()


def shared_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:  # A forked child has its parent's loop, but not its thread.
            _loops[os.getpid()] = loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="relayrl-nats", daemon=True).start()
        return _loops[os.getpid()]


class _Client(Client):
    account_payload: int | None = None
    """An account's own payload limit. The broker sends it in a second INFO message, which nats-py ignores."""

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        self.account_payload = info.get("max_payload", self.account_payload)
        await super()._process_info(info, initial_connection)

    @property
    def max_payload(self) -> int:
        return min(self._max_payload, self.account_payload or self._max_payload)

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py writes what is pending as it closes. That hangs on a frozen broker, and on a dead
        # one raises before the client's tasks have been ended. We flush beforehand where we can.
        self._pending, self._pending_data_size = [], 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        await super()._close(status, do_cbs)


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def hang_up(client: Client) -> None:
    with contextlib.suppress(*TRANSIENT):
        async with asyncio.timeout(1):
            await client.close()


@attrs.frozen
class Broker:
    address: str
    key: str
    """The key of the config that gave the address."""
    access: dict[str, Any] = attrs.field(repr=False)
    needs_authentication: bool = False
    """Whether to refuse a broker that lets anyone in."""

    def __str__(self) -> str:
        return f"NATS broker at {self.address}"

    async def dial(self, on_refusal: Callable[[RelayError], None]) -> Client:
        """Raises `RelayError` if we are refused, and one of `TRANSIENT` if the broker is not there."""
        heard: list[Exception] = []

        async def hear(error: Exception) -> None:
            heard[:] = [error]
            if "permissions violation" in str(error).lower():
                on_refusal(RelayError(f"The {self} says {error}. Give our user that permission."))

        client = _Client()
        try:
            # We reconnect ourselves: nats-py would queue frames meanwhile, and retry refused credentials.
            await client.connect(
                self.address,
                name="relayrl",
                error_cb=hear,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=5,
                ping_interval=10,
                max_outstanding_pings=3,
                no_echo=True,
                **self.access,
            )
            if not client.is_connected:
                raise errors.UnexpectedEOF
            info = client._server_info
            if self.needs_authentication and not (info.get("auth_required") or info.get("tls_verify")):
                raise RelayError(
                    f"The {self} is beyond loopback and lets anyone in. "
                    "Turn on its authentication, or set transport.insecure = true."
                )
        except BaseException as error:
            await hang_up(client)
            cause = heard[0] if heard and isinstance(error, errors.NoServersError) else error
            if refusal := self._refusal(cause, client):
                raise refusal from None
            if isinstance(cause, TRANSIENT) and client._server_info.get("tls_verify"):
                # To a client, a refused certificate often looks just like a broker that died.
                raise ConnectionError(
                    "it hung up, so it may have refused transport.tls_certificate"
                ) from None
            raise cause from None
        return client

    def _refusal(self, error: BaseException, client: Client) -> RelayError | None:
        text = str(error).lower()
        if "authorization violation" in text or "authentication expired" in text:
            return RelayError(
                f"The {self} refused our credentials. "
                "Check transport.token, transport.user and transport.password, or transport.credentials."
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            return RelayError(
                f"The certificate of the {self} is not trusted: {error.verify_message.rstrip('.')}. "
                f"Check transport.tls_ca, and the host in {self.key}."
            )
        if isinstance(error, errors.SecureConnWantedError):
            return RelayError(f"The {self} does not offer TLS, which the config asks for. Turn on its TLS.")
        if client._server_info.get("tls_verify") and isinstance(error, ssl.SSLError) and "alert" in text:
            return RelayError(
                f"The {self} refused our certificate. Check transport.tls_certificate and transport.tls_key."
            )
        return None
