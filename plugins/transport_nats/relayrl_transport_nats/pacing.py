"""Writes frames to the broker. A large one goes to a client no faster than that client reads it.

The broker drops a client that takes over ten seconds to read what waits for it. So after each window of
fragments, the server waits for the client's receipt.
"""

import asyncio
import collections
import contextlib
import itertools

import attrs
from nats.aio.client import Client

from relayrl_transport_nats.broker import TRANSIENT, wait_for_event
from relayrl_transport_nats.fragments import split
from relayrl_transport_nats.sides import ServerSide, Side

WHOLE, FRAGMENT, RECEIPT = "w", "p", "r"
_LONGEST_MESSAGE, _WINDOW = 512 << 10, 1 << 20
_SECONDS_FOR_WINDOW = 10.0


@attrs.define
class _Backlog:
    """The frames for a client that is being sent a large one."""

    frames: collections.deque[bytes]
    task: asyncio.Task[None]
    receipt: asyncio.Event = attrs.field(factory=asyncio.Event)
    is_answering: bool = True
    """Once a receipt is late, the rest goes unpaced."""


class Writer:
    """For one connection. Each peer's frames stay in order, and a slow peer holds up no other."""

    def __init__(self, client: Client, side: Side, largest: int) -> None:
        self._client, self._side, self._largest = client, side, largest
        self._numbers = itertools.count(1)
        self._backlogs: dict[bytes, _Backlog] = {}

    @property
    def idle(self) -> bool:
        return not self._backlogs

    async def write(self, peer: bytes, frame: bytes) -> None:
        if backlog := self._backlogs.get(peer):
            if sum(map(len, backlog.frames)) + len(frame) <= 2 * self._largest:
                backlog.frames.append(frame)
        elif len(frame) > 2 * _WINDOW and isinstance(self._side, ServerSide):
            self._backlogs[peer] = _Backlog(
                collections.deque([frame]), asyncio.create_task(self._drain(peer))
            )
        else:
            await self._publish(peer, frame)

    def take_receipt(self, peer: bytes) -> None:
        if backlog := self._backlogs.get(peer):
            backlog.receipt.set()

    async def _drain(self, peer: bytes) -> None:
        frames = self._backlogs[peer].frames
        try:
            with contextlib.suppress(*TRANSIENT):
                while frames:
                    await self._publish(peer, frames.popleft())
        finally:
            del self._backlogs[peer]

    async def _publish(self, peer: bytes, frame: bytes) -> None:
        subject, size = self._side.route(peer), min(self._client.max_payload, _LONGEST_MESSAGE)
        if len(frame) <= size:
            await self._client.publish(f"{subject}.{WHOLE}", frame)
            return
        backlog = self._backlogs.get(peer)
        for count, fragment in enumerate(split(frame, next(self._numbers), size), 1):
            if backlog and backlog.is_answering and count % (_WINDOW // size) == 0:
                backlog.receipt.clear()
                await self._client.publish(f"{subject}.{FRAGMENT}", fragment, reply=RECEIPT)
                backlog.is_answering = await wait_for_event(backlog.receipt, _SECONDS_FOR_WINDOW)
            else:
                await self._client.publish(f"{subject}.{FRAGMENT}", fragment)

    def close(self) -> None:
        for backlog in self._backlogs.values():
            backlog.task.cancel()
