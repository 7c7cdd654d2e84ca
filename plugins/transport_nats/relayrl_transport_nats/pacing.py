"""Writes frames to the broker. A large one goes to a client no faster than that client reads it.

The broker drops a reader that takes over ten seconds for what is waiting.
"""

import asyncio
import collections
import contextlib
import itertools

from nats.aio.client import Client

from relayrl_transport_nats.broker import PASSING
from relayrl_transport_nats.fragments import split
from relayrl_transport_nats.sides import ServerSide, Side

WHOLE, FRAGMENT, RECEIPT = "w", "p", "r"
_LONGEST_MESSAGE, _WINDOW = 512 << 10, 1 << 20
_SECONDS_TO_ASK, _SECONDS_FOR_WINDOW = 1.0, 10.0


class Writer:
    """For one connection. Each peer's frames stay in order, and a slow peer holds up no other."""

    def __init__(self, client: Client, side: Side, largest: int) -> None:
        self._client, self._side, self._largest = client, side, largest
        self._numbers = itertools.count(1)
        self._paced: dict[bytes, tuple[collections.deque[bytes], asyncio.Event, asyncio.Task[None]]] = {}

    @property
    def idle(self) -> bool:
        return not self._paced

    async def write(self, peer: bytes, frame: bytes) -> None:
        if peer in self._paced:
            if sum(map(len, waiting := self._paced[peer][0])) + len(frame) <= 2 * self._largest:
                waiting.append(frame)
        elif len(frame) > 2 * _WINDOW and isinstance(self._side, ServerSide):
            self._paced[peer] = (
                collections.deque([frame]),
                asyncio.Event(),
                asyncio.create_task(self._pace(peer)),
            )
        else:
            await self._publish(peer, frame, paced=False)

    def take_receipt(self, peer: bytes) -> None:
        if peer in self._paced:
            self._paced[peer][1].set()

    async def _pace(self, peer: bytes) -> None:
        waiting = self._paced[peer][0]
        try:
            with contextlib.suppress(*PASSING):
                # The first release's clients give no receipts, and get all at once.
                paced = await self._ask(peer, b"", _SECONDS_TO_ASK)
                while waiting:
                    await self._publish(peer, waiting.popleft(), paced)
        finally:
            del self._paced[peer]

    async def _publish(self, peer: bytes, frame: bytes, paced: bool) -> None:
        subject, size = self._side.route(peer), min(self._client.max_payload, _LONGEST_MESSAGE)
        if len(frame) <= size:
            await self._client.publish(f"{subject}.{WHOLE}", frame)
            return
        for count, fragment in enumerate(split(frame, next(self._numbers), size), 1):
            if paced and count % (_WINDOW // size) == 0:
                paced = await self._ask(peer, fragment, _SECONDS_FOR_WINDOW)
            else:
                await self._client.publish(f"{subject}.{FRAGMENT}", fragment)

    async def _ask(self, peer: bytes, fragment: bytes, seconds: float) -> bool:
        """Sends it, and returns whether its receipt came in time."""
        subject, received = self._side.route(peer), self._paced[peer][1]
        received.clear()
        await self._client.publish(f"{subject}.{FRAGMENT}", fragment, reply=RECEIPT)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await received.wait()
        return received.is_set()

    def close(self) -> None:
        for *_, task in list(self._paced.values()):
            task.cancel()
