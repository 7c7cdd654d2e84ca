"""An endpoint: two queues, and a task that keeps them connected to the broker."""

import asyncio
import contextlib
import functools
import logging
import threading
import time

from nats.aio.client import Client
from nats.aio.msg import Msg

from relayrl_core import Bytes, RelayError
from relayrl_transport_nats.broker import TRANSIENT, Broker, hang_up, shared_loop, wait_for_event
from relayrl_transport_nats.fragments import Assembler
from relayrl_transport_nats.pacing import FRAGMENT, RECEIPT, Writer
from relayrl_transport_nats.queues import BoundedInbox, BoundedOutbox
from relayrl_transport_nats.sides import NoJetStream, Side

log = logging.getLogger("relayrl.transport.nats")
_SECONDS_BETWEEN_CHECKS = 0.5
_LINGER_SECONDS = 2.0


class NatsEndpoint:
    def __init__(self, broker: Broker, side: Side, *, largest: int, budget: int, seconds: float) -> None:
        """Waits up to `seconds` for the broker."""
        self._broker, self._side, self._largest = broker, side, largest
        self._loop = shared_loop()
        self._inbox, self._outbox = BoundedInbox(budget), BoundedOutbox(budget, self._loop)
        self._assembler = Assembler(largest, budget)
        self._online = self._ever_online = False
        self._failure: RelayError | None = None
        self._last_error = "no answer"
        self._closing = asyncio.Event()
        self._started, self._ended = threading.Event(), threading.Event()
        self._task = asyncio.run_coroutine_threadsafe(self._run(), self._loop)
        try:
            if not self._started.wait(seconds):
                raise RelayError(
                    f"Could not reach a {broker} in {seconds:g} seconds ({self._last_error}). "
                    f"Start one with `nats-server --jetstream`, or check {broker.key}."
                )
            if self._failure:
                raise self._failure
        except BaseException:
            self._task.cancel()
            self._ended.wait(1)
            raise

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        data = bytes(frame)  # Copies only a buffer that the caller could change while it waits to leave.
        if len(data) > self._largest:
            log.warning("Dropped a frame of %d bytes, over twice transport.max_megabytes.", len(data))
        elif self._online:
            self._outbox.put(peer, data)

    def receive(self, seconds: float) -> tuple[bytes, Bytes] | None:
        return self._inbox.get(seconds)

    def wake(self) -> None:
        self._inbox.wake()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        if not self._ended.wait(_LINGER_SECONDS if self._online else 0):
            self._task.cancel()
            self._ended.wait(1)

    async def _run(self) -> None:
        try:
            pause = 0.05
            while not self._closing.is_set() and not self._failure:
                try:
                    await self._session()
                except NoJetStream:
                    if not self._ever_online:
                        raise
                except TRANSIENT as error:
                    self._last_error = str(error) or "no answer"
                if self._online and not self._closing.is_set() and not self._failure:
                    log.warning("Lost the %s (%s). Reconnecting.", self._broker, self._last_error)
                    pause = 0.05
                self._online = False
                self._outbox.clear()
                await wait_for_event(self._closing, pause)
                pause = min(2 * pause, 1.0)
        except RelayError as failure:
            self._fail(failure)
        except Exception as error:  # Otherwise this task would end unseen, and its user wait for ever.
            self._fail(RelayError(f"The connection to the {self._broker} failed: {error!r}"))
        finally:
            self._online = False
            self._ended.set()

    def _fail(self, failure: RelayError) -> None:
        self._failure = failure
        self._inbox.fail(failure)
        self._started.set()

    async def _session(self) -> None:
        """Makes one connection, and runs it until it is lost or the endpoint closes."""
        client = await self._broker.dial(self._fail)
        self._writer = Writer(client, self._side, self._largest)
        writer = asyncio.create_task(self._write(client))
        try:
            await self._side.open(client, functools.partial(self._handle, client))
            await client.flush(5)
            self._online = self._ever_online = True
            self._started.set()
            while client.is_connected and not self._failure and not writer.done():
                await wait_for_event(self._closing, _SECONDS_BETWEEN_CHECKS)
                if self._closing.is_set():
                    while not (self._outbox.idle and self._writer.idle) and not writer.done():
                        await asyncio.sleep(0.002)
                    await client.flush(2)
                    await self._side.close(client)
                    return
                self._assembler.expire(time.monotonic())
                if not await self._side.is_intact(client):
                    return
            if writer.done():
                writer.result()
        finally:
            self._last_error = str(client.last_error or "it hung up")
            writer.cancel()
            self._writer.close()
            await hang_up(client)

    async def _write(self, client: Client) -> None:
        with contextlib.suppress(*TRANSIENT):
            while client.is_connected:
                await self._writer.write(*await self._outbox.get())

    async def _handle(self, client: Client, message: Msg) -> None:
        if message.headers:
            # JetStream's flow control: it sends more once we reply, which we do after the earlier frames.
            asker = message.headers.get("Nats-Consumer-Stalled") or message.reply
            if self._side.streamed and message.headers.get("Status") == "100" and asker.startswith("$JS.FC."):
                await client.publish(asker)
            return
        _, direction, name, kind = message.subject.rsplit(".", 3)
        if not (name.isascii() and name.isalnum()):
            return
        sender = name.encode() if direction == "up" else b""
        if kind == RECEIPT:
            self._writer.take_receipt(sender)
            return
        if direction == "down" and message.reply == RECEIPT:
            await client.publish(f"{self._side.route(b'')}.{RECEIPT}")
        frame: bytes | None = message.data
        if kind == FRAGMENT:
            frame = self._assembler.add(sender, message.data, time.monotonic())
        if frame is None or len(frame) > self._largest:
            return
        while not self._inbox.put(sender, frame) and self._side.streamed:
            await asyncio.sleep(0.005)
