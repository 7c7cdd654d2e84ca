"""The actors' side of the link.

A sender says `hello` until it has a ticket, numbers its batches from 1, and keeps each until a
`status` acknowledges it. A batch is resent only on evidence: a `ping` says how far the sender has sent, and
the answer how far the receiver has got. So a slow learner is never buried in repeats.

An untrained learner gets no batch until the sender has seen its model, and has had an answer to any `seed`:
the sender's own, trained model, for the learner to start from.

In self-play a `status` lists the run's pool, and a collector's `ping` asks for one `member` that it lacks.
"""

import collections
import typing
from typing import Any

import attrs

from relayrl_core import FrameError, Message, Pool
from relayrl_core.builtin.live.link.payloads import read_models

HEARTBEAT_SECONDS = 1.0
"""The cap on the backoff, and so the longest that a live sender is silent."""
_FIRST_WAIT = 0.1
_WINDOW = 16
_SECONDS_BETWEEN_MODELS = 0.25


@attrs.frozen(kw_only=True)
class Terms:
    """What the learner's side wants of its senders just now."""

    run: str
    """Tells one server process's version numbers from another's."""
    version: int
    on_policy: bool
    steps: int
    """How many steps to send at a time."""
    ahead: int
    """How many of a paced sender's batches may be unacknowledged. 0 means: one per model."""
    draining: bool
    limit: int
    """The bytes in the largest frame that the learner takes."""
    progress: float
    """From 0 to 1 over the run, for `[env.schedules]`."""
    untrained: bool
    """Whether the learner still has its first, random weights, and would take a sender's weights in their place."""
    counts: dict[str, int]
    """The ledger's counts of open decisions and lost rewards. Empty until there has been a decision."""
    lineage: str
    """The id of the learner's run, which stays the same across restarts."""
    own_steps: int
    """The steps that the learner has learned from. -1 if the learner started from a trained model."""
    pool: list[int]
    """The members of the run's pool, by their step counts."""
    seed_refusal: str
    """Why the learner cannot start from the seed that this sender offered, or empty."""

    @classmethod
    def read(cls, message: Message) -> "Terms":
        if "pool" not in message.fields:
            raise FrameError("the server is of an earlier release. Upgrade the servers first")
        kinds = {field.name: typing.get_origin(field.type) or field.type for field in attrs.fields(cls)}
        return cls(**{name: message.field(name, kind) for name, kind in kinds.items()})


class Sender:
    """`name` must be new each time a process starts. `greeting` is for the receiver to check."""

    def __init__(self, name: str, greeting: dict[str, Any], pool: Pool | None = None) -> None:
        """`pool`, if given, is kept equal to the learner's."""
        self.name, self._greeting, self._pool = name, greeting, pool
        self.terms: Terms | None = None
        self.acked = 0
        self.wants_returns = False
        """Whether to ask for what the learner's closed decisions have earned. A busy sender seldom pings, so
        every message says it."""
        self._unacked: collections.deque[Message] = collections.deque()
        self._ticket: str | None = None
        # The round changes whenever sending starts over, so that older answers are not taken as evidence.
        self._sent = self._round = self._pings = 0
        self._held: tuple[str, int] = ("", -1)
        self._asked: int | None = None
        self._ping_at = self._model_at = 0.0
        self._wait = _FIRST_WAIT
        self._seed: Message | None = None
        self._offered: int | None = None
        """The ping that followed the seed. Once that ping is answered, the seed has arrived or is lost."""

    @property
    def unacked(self) -> int:
        return len(self._unacked)

    @property
    def has_room(self) -> bool:
        return self._ticket is not None and len(self._unacked) < _WINDOW

    @property
    def due(self) -> float:
        """When `outgoing` next has something to say unprompted."""
        return min(self._ping_at, self._model_at) if self._wants_model else self._ping_at

    @property
    def _wants_model(self) -> bool:
        if self.terms is None or self._asked is not None or self._ticket is None:
            return False
        return self.terms.run != self._held[0] or self.terms.version > self._held[1]

    @property
    def _may_send(self) -> bool:
        """Batches wait while a seed is undecided: after an update, the learner would refuse the seed."""
        if self._ticket is None or (terms := self.terms) is None:
            return False
        return not (terms.untrained and (self._held[0] != terms.run or self._seed is not None))

    @property
    def _missing_member(self) -> int | None:
        if self._pool is None or self.terms is None:
            return None
        return next((steps for steps in self.terms.pool if steps not in self._pool), None)

    def offer_seed(self, seed: Message) -> None:
        """Offers the sender's own models to an untrained learner."""
        self._seed, self._offered, self._ping_at = seed, None, 0.0

    def add(self, batch: Message) -> None:
        self._unacked.append(batch)

    def _stamp(self, kind: str, **fields: Any) -> Message:
        place = {"sender": self.name, "ticket": self._ticket, "round": self._round, "acked": self.acked}
        place |= {"wants_returns": True} if self.wants_returns else {}
        return Message(kind, {**place, "run": self._held[0], "version": self._held[1], **fields})

    def outgoing(self, now: float) -> list[Message]:
        messages = []
        while self._may_send and self._sent < self.acked + len(self._unacked):
            batch = self._unacked[self._sent - self.acked]
            self._sent += 1
            messages.append(
                attrs.evolve(self._stamp("batch", number=self._sent, **batch.fields), arrays=batch.arrays)
            )
            self._ping_at = min(self._ping_at, now + self._wait)
        wants = self._wants_model and now >= self._model_at
        if wants or now >= self._ping_at:
            self._pings += 1
            self._ping_at, self._wait = now + self._wait, min(2 * self._wait, HEARTBEAT_SECONDS)
            if self._ticket is None:
                messages.append(self._stamp("hello", **self._greeting))
            else:
                if (seed := self._seed) is not None and self._offered is None:
                    messages.append(attrs.evolve(self._stamp("seed", **seed.fields), arrays=seed.arrays))
                    self._offered = self._pings
                asking = {"want": wants, "member": self._missing_member}
                messages.append(self._stamp("ping", number=self._pings, sent=self._sent, **asking))
                self._asked = self._pings if wants else self._asked
        return messages

    def goodbye(self) -> Message:
        return self._stamp("bye")

    def receive(self, message: Message, now: float) -> bool:
        """Takes a `status`, an `unknown`, a `member` or a `model`. Returns whether the message is a model to use."""
        if message.kind == "member" and self._pool is not None and self.terms is not None:
            run, steps = message.field("run", str), message.field("version", int)
            if (run, steps) == (self.terms.run, self._missing_member):
                self._pool[steps] = read_models(message)
                self._ping_at = now  # The next ping asks for any other that is missing.
        if message.kind == "model":
            offered = (message.field("run", str), message.field("version", int))
            if (
                self.terms is None
                or offered[0] != self.terms.run
                or (offered[0] == self._held[0] and offered <= self._held)
            ):
                return False
            self._held, self._asked = offered, None
            # An off-policy learner has a new model at every step, and loses nothing by older ones.
            self._model_at = now if self.terms.on_policy else now + _SECONDS_BETWEEN_MODELS
            return True
        if message.fields.get("sender") != self.name:
            return False
        ticket, same_round = message.field("ticket", str), message.fields.get("round") == self._round
        if message.kind == "unknown" and ticket == self._ticket:
            self._ticket, self._asked, self._ping_at, self._wait = None, None, now, _FIRST_WAIT
            self._offered = None
            self._start_over()
        elif message.kind == "status" and (ticket == self._ticket or (self._ticket is None and same_round)):
            self._take_status(message, now, same_round)
            self._ticket = ticket
        return False

    def _take_status(self, message: Message, now: float, same_round: bool) -> None:
        terms, ack = Terms.read(message), message.field("ack", int)
        if ack > self.acked + len(self._unacked):
            raise FrameError("the status acknowledges a batch that was never sent")
        missing = self._missing_member
        same_run, self.terms = self.terms is not None and self.terms.run == terms.run, terms
        if self._pool:
            for steps in [steps for steps in self._pool if not same_run or steps not in terms.pool]:
                del self._pool[steps]
        if self._seed is not None and (terms.seed_refusal or not terms.untrained or not same_run):
            self._seed, self._held = None, ("", -1)  # The learner's model is fetched, and judged, again.
        elif self._offered is not None and message.field("ping", int) >= self._offered:
            self._offered = None
        if ack > self.acked:
            for _ in range(ack - self.acked):
                self._unacked.popleft()
            self.acked, self._sent = ack, max(self._sent, ack)
            self._wait = _FIRST_WAIT
            # Only a ping asks for a member of the pool, so a stream of acknowledgements must not put that off.
            if self._missing_member is None:
                self._ping_at = now + (_FIRST_WAIT if self._unacked else HEARTBEAT_SECONDS)
        if self._missing_member not in (None, missing):
            self._ping_at = now
        if same_round and ack < message.field("expected", int):
            self._start_over()
        # A model is sent before the status that answers the request for it. So if the model has not come by
        # now, it is lost.
        if self._asked is not None and message.field("ping", int) >= self._asked:
            self._asked = None

    def _start_over(self) -> None:
        self._sent, self._round = self.acked, self._round + 1
