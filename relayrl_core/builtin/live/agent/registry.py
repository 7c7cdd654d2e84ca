"""An agent's actors, by id and nametag."""

import itertools
import uuid
from collections.abc import Iterable, Iterator

from relayrl_core import InputError
from relayrl_core.builtin.live.agent.actor import Actor
from relayrl_core.builtin.live.agent.actor_state import ActorState

ActorRef = Actor | str | uuid.UUID


class ActorRegistry:
    def __init__(self) -> None:
        self._by_id: dict[str, Actor] = {}
        self._tags: set[str] = set()
        self._counters: dict[str, Iterator[int]] = {}

    def __iter__(self) -> Iterator[ActorState]:
        return iter([actor._state for actor in list(self._by_id.values())])

    def __len__(self) -> int:
        return len(self._by_id)

    def find(self, reference: ActorRef) -> ActorState:
        actor = self._by_id.get(reference.id if isinstance(reference, Actor) else str(reference).lower())
        if actor is None or (isinstance(reference, Actor) and actor is not reference):
            raise InputError(
                f"{reference} is an unknown actor: it was removed, or is not this agent's. See get_actor_ids."
            )
        return actor._state

    def find_all(self, references: ActorRef | Iterable[ActorRef]) -> list[ActorState]:
        """An actor that is listed twice is returned once."""
        listed = (
            references
            if isinstance(references, Iterable) and not isinstance(references, str)
            else [references]
        )
        if not (actors := list(dict.fromkeys(map(self.find, listed)))):
            raise InputError("The list of actors is empty. Name at least one.")
        return actors

    def add(self, actor: Actor, nametag: str | None) -> None:
        self._by_id[actor.id] = actor
        self.tag(actor._state, nametag)

    def close(self, actor: ActorState, reason: str) -> None:
        actor.close(reason)
        self._by_id[actor.id]._environments.stop()

    def remove(self, actor: ActorState) -> None:
        self.close(actor, "it was removed, and is an unknown actor now.")
        del self._by_id[actor.id]
        self._tags.discard(actor.nametag or "")

    def tag(self, actor: ActorState, nametag: str | None) -> None:
        """A nametag that is taken gets a number: player, player_1, player_2."""
        self._tags.discard(actor.nametag or "")
        actor.nametag = tag = None if nametag is None else str(nametag)
        if tag is not None:
            while actor.nametag in self._tags:
                actor.nametag = f"{tag}_{next(self._counters.setdefault(tag, itertools.count(1)))}"
            self._tags.add(str(actor.nametag))

    def rename(self, actor: ActorState, new_id: str | uuid.UUID) -> None:
        try:
            key = str(uuid.UUID(str(new_id)))
        except ValueError:
            raise InputError(
                f"{new_id!r} is not a UUID. For a readable name, use set_actor_nametag."
            ) from None
        if key != actor.id:
            if key in self._by_id:
                raise InputError(f"The id {key} is taken by another actor. Choose another.")
            self._by_id[key] = self._by_id[actor.id]
            old, actor.id = actor.id, key
            del self._by_id[old]
