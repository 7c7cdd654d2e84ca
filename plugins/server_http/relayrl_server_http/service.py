"""What the routes do. All of it runs on the event loop's one thread."""

import asyncio
import collections
import logging
import time
import uuid
from typing import Any

import attrs
from fastapi import HTTPException

from relayrl_core import Action, Actor, RelayError, ServedAgent
from relayrl_server_http import bodies
from relayrl_server_http.config import HttpConfig

Answer = dict[str, Any]


@attrs.define
class _OpenActor:
    actor: Actor
    used: float = attrs.field(factory=time.monotonic)
    last: tuple[int | None, Answer] | None = None
    """The last request's `step` and its answer, which a repeat of that request gets again."""
    ended: bodies.End | None = None
    """The last request, if it ended an episode. A repeat of it is ignored."""


def _answer(action: Action) -> Answer:
    return {"action": bodies.to_json(action.value), "version": action.version}


class Service:
    def __init__(self, agent: ServedAgent, config: HttpConfig) -> None:
        self.agent, self.config, self.spaces = agent, config, agent.spaces
        self._window = agent.get_config()["rewards"]["window_seconds"]
        self._actors: collections.OrderedDict[str, _OpenActor] = collections.OrderedDict()
        self._counts: collections.deque[tuple[float, int]] = collections.deque()
        """Samples of (time, `_decided`) within the reward window. They give the number of open decisions."""
        self._decided = 0
        self._unstored: list[tuple[asyncio.Future[None], Action | None]] = []
        """The requests that wait for the disk, each with its action if it is a decision."""

    def health(self) -> Answer:
        """This route needs no token, so it leaves the errors' details, which name files, to the log."""
        fault = self.agent.learning_fault
        details = [f"Nothing is being learned: {fault}."] if fault else []
        try:
            self.agent.check_recording()
        except RelayError:
            details.append("Experience cannot be stored, so requests are refused.")
            return {"status": "failing", "detail": " ".join(details)}
        return {"status": "degraded", "detail": details[0]} if fault else {"status": "ok"}

    def _until_stored(self, action: Action | None = None) -> asyncio.Future[None]:
        """A request is answered only once it is on disk. Requests that arrive together share one write."""
        loop = asyncio.get_running_loop()
        if not self._unstored:
            loop.call_soon(loop.call_soon, self._store)  # Two turns later, so that other requests can join.
        self._unstored.append((done := loop.create_future(), action))
        return done

    def _store(self) -> None:
        """If storing fails, only withdrawn decisions are refused: another thread had stored the others."""
        waiting, self._unstored = self._unstored, []
        failure, withdrawn = None, set[Action]()
        try:
            self.agent.store()
        except Exception as cause:
            failure, withdrawn = cause, self.agent.withdraw()
            self._decided -= len(withdrawn)
        for done, action in waiting:
            if done.cancelled():
                continue
            if failure is not None and (action is None or action in withdrawn):
                done.set_exception(failure)
            else:
                done.set_result(None)

    async def decide(self, body: bodies.Decision) -> Answer:
        now, counts = time.monotonic(), self._counts
        while counts and counts[0][0] < now - self._window:
            counts.popleft()
        if not counts or counts[-1][0] < now - self._window / 100:
            counts.append((now, self._decided))
        if self._decided - counts[0][1] >= self.config.max_decisions:
            raise HTTPException(
                429, "There are server.max_decisions open decisions. Try again once some have closed."
            )
        key = uuid.uuid4().hex if body.key is None else body.key
        self.agent.check_recording()
        action = self.agent.decide(body.observation, key, body.mask, body.tags, candidates=body.candidates)
        self._decided += 1
        answer = {"key": key, **_answer(action), "log_prob": action.log_prob}
        await self._until_stored(action)
        return answer

    async def reward(self, body: bodies.Outcome, key: str) -> None:
        self.agent.reward(key, body.reward)
        await self._until_stored()

    async def add_actor(self, body: bodies.NewActor) -> Answer:
        if len(self._actors) >= self.config.max_actors:
            raise HTTPException(
                429, "There are server.max_actors actors. Delete one, or wait until one expires."
            )
        if body.policy is not None:
            raise HTTPException(422, "policy: this server has one policy. Leave it out.")
        actor = self.agent.new_actor(tags=body.tags)
        self._actors[actor.id] = _OpenActor(actor)
        return {"id": actor.id}

    def _find(self, id: str) -> _OpenActor:
        if (held := self._actors.get(id)) is None:
            raise HTTPException(
                404, "id: there is no such actor. It may have expired. Make one at POST /v1/actors."
            )
        self._actors.move_to_end(id)
        held.used = time.monotonic()
        return held

    async def remove_actor(self, body: bodies.Body, id: str) -> None:
        self.agent.remove_actor(self._find(id).actor)
        del self._actors[id]

    async def act(self, body: bodies.Turn, id: str) -> Answer:
        held = self._find(id)
        if body.step is not None and held.last and (last := held.last[0]) is not None and body.step <= last:
            if body.step < last:
                raise HTTPException(409, f"step: it is {body.step}, but this episode has reached {last}.")
            return held.last[1]
        self.agent.check_recording()
        answer = _answer(held.actor.request_action(body.observation, body.mask, body.reward))
        held.last, held.ended = (body.step, answer), None
        return answer

    async def end(self, body: bodies.End, id: str) -> None:
        if (held := self._find(id)).ended != body:
            self.agent.check_recording()
            held.actor.flag_last_action(body.reward, body.truncated, body.final_observation)
            held.last, held.ended = None, body

    def expire_actors(self) -> None:
        """Removes the actors that have been idle too long. Their unfinished episodes are stored."""
        idle_since = time.monotonic() - self.config.idle_seconds
        while self._actors and next(iter(self._actors.values())).used < idle_since:
            try:
                self.agent.remove_actor(self._actors.popitem(last=False)[1].actor)
            except RelayError as cause:
                logging.getLogger("relayrl").error("An idle actor cannot be removed: %s", cause)
