"""What a client and a server each set up at the broker.

SUBJECT.SERVICE.up.CLIENT.KIND     to the server; for training, through the stream
SUBJECT.SERVICE.down.CLIENT.KIND   to a client
SUBJECT.SERVICE.server             answered by the running server

`route(peer)` gives a subject without its KIND. `is_intact` is False once `open` has to be done again.
"""

import contextlib
import secrets
from collections.abc import Awaitable, Callable

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api, errors as stream_errors

from relayrl_core import RelayError
from relayrl_transport_nats.broker import Broker

Handler = Callable[[Msg], Awaitable[None]]
_CONSUMER = "server"
_INSUFFICIENT_MEMORY = 10028


class NoJetStream(RelayError):
    """Fatal on the first connection. On a later one it is retried: the broker may still be starting."""


async def _require_jetstream(client: Client, broker: Broker) -> None:
    try:
        await client.jetstream().account_info()
    except stream_errors.ServiceUnavailableError as cause:
        raise NoJetStream(
            f"The {broker} has no JetStream, which training needs. Start it with --jetstream."
        ) from cause


class ClientSide:
    streamed = False

    def __init__(self, broker: Broker, subject: str, service: str) -> None:
        self._broker, self._service = broker, service
        name = secrets.token_hex(8)
        self._up, self._down = (f"{subject}.{service}.{way}.{name}" for way in ("up", "down"))

    def route(self, peer: bytes) -> str:
        return self._up

    async def open(self, client: Client, handle: Handler) -> None:
        await client.subscribe(f"{self._down}.*", cb=handle)
        if self._service == "training":
            await _require_jetstream(client, self._broker)

    async def is_intact(self, client: Client) -> bool:
        return True

    async def close(self, client: Client) -> None:
        pass


class ServerSide:
    def __init__(self, broker: Broker, subject: str, service: str, budget: int) -> None:
        self._broker, self._subject, self._service, self._budget = broker, subject, service, budget
        self._prefix, self._stream = f"{subject}.{service}", f"relayrl-{subject}"
        self._delivery = f"{self._prefix}.delivery.{secrets.token_hex(8)}"
        self.streamed = service == "training"
        """Whether frames come through a stream, which holds them back while we have no room."""

    def route(self, peer: bytes) -> str:
        return f"{self._prefix}.down.{peer.decode()}"

    async def open(self, client: Client, handle: Handler) -> None:
        await self._claim(client)
        if self.streamed:
            await _require_jetstream(client, self._broker)
            await client.subscribe(self._delivery, cb=handle)
            await self._make_stream(client)
        else:
            await client.subscribe(f"{self._prefix}.up.*.*", cb=handle)

    async def _claim(self, client: Client) -> None:
        """Refuses a subject on which another server answers. Unlike a lock, that ends when a server is killed."""

        async def answer(message: Msg) -> None:
            if message.reply:
                await message.respond(b"")

        await client.subscribe(f"{self._prefix}.server", cb=answer)
        with contextlib.suppress(errors.NoRespondersError, TimeoutError):
            await client.request(f"{self._prefix}.server", timeout=2)
            raise RelayError(
                f'The address is in use: another {self._service} server has the subject "{self._subject}" '
                f"on the {self._broker}. Stop it, or change transport.subject."
            )

    async def _make_stream(self, client: Client) -> None:
        """Starts empty: live clients send again what was not acknowledged, and dead ones' frames would delay them."""
        streams = client.jetstream()
        with contextlib.suppress(stream_errors.NotFoundError):
            await streams.delete_stream(self._stream)
        try:
            await streams.add_stream(
                name=self._stream,
                subjects=[f"{self._prefix}.up.*.*"],
                retention=api.RetentionPolicy.INTEREST,
                storage=api.StorageType.MEMORY,
                discard=api.DiscardPolicy.NEW,
                max_bytes=self._budget,
            )
            # The link has its own acknowledgements, so flow control alone paces the broker.
            await streams.add_consumer(
                self._stream,
                durable_name=_CONSUMER,
                deliver_subject=self._delivery,
                ack_policy=api.AckPolicy.NONE,
                flow_control=True,
                idle_heartbeat=1,
                inactive_threshold=10,
            )
        except stream_errors.APIError as cause:
            if cause.code == 503:
                raise
            remedy = "Check its JetStream limits."
            if cause.err_code == _INSUFFICIENT_MEMORY:
                remedy = "Raise its max_memory_store, or lower transport.buffer_megabytes and max_megabytes."
            raise RelayError(
                f"The {self._broker} refused a stream of {self._budget >> 20} MiB: {cause.description}. {remedy}"
            ) from cause

    async def is_intact(self, client: Client) -> bool:
        if not self.streamed:
            return True
        try:
            consumer = await client.jetstream(timeout=2).consumer_info(self._stream, _CONSUMER)
        except stream_errors.NotFoundError:
            return False
        except TimeoutError:  # A busy broker is no reason to discard the stream.
            return True
        return bool(consumer.config.deliver_subject == self._delivery)

    async def close(self, client: Client) -> None:
        if self.streamed and await self.is_intact(client):
            await client.jetstream().delete_stream(self._stream)


Side = ClientSide | ServerSide
