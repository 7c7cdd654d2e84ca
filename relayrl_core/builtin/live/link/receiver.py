"""The learner's side of the link: admits senders, and passes each batch on once, in order."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from relayrl_core import Experience, FrameError, InputError, Message
from relayrl_core.builtin.live.link.payloads import Schema, read_experience
from relayrl_core.builtin.live.link.sender import HEARTBEAT_SECONDS, Terms

SILENCE_SECONDS = 8 * HEARTBEAT_SECONDS
"""After this long without a word, a sender is no longer waited for."""
_FORGET_SECONDS = 600.0
_MOST_SENDERS = 100_000


@attrs.define(eq=False)
class SenderState:
    """What the receiver knows of one sender."""

    name: str
    paced: bool
    process: str = ""
    """The machine and the process id that the sender gave."""
    ticket: str = attrs.field(factory=lambda: secrets.token_hex(12))
    """Every message must bear the ticket. Each admission gets a new one, so recorded frames cannot be replayed."""
    peer: bytes = b""
    heard: float = 0.0
    received: int = 0
    round: int = 0
    expected: int = 0
    """How far the sender is known to have sent in that round."""
    ping: int = 0
    held: tuple[str, int] = ("", -1)
    wants_model: bool = False
    wants_returns: bool = False
    gone: bool = False
    wants_member: int | None = None
    seed_refusal: str = ""

    def __str__(self) -> str:
        return f"{self.name!r:.66} ({self.process!r:.100})" if self.process else f"{self.name!r:.66}"


def unknown_ticket(message: Message) -> Message:
    """The answer that makes a sender say `hello` again."""
    return Message("unknown", {name: message.field(name, str) for name in ("sender", "ticket")})


class Receiver:
    """`task` describes the learner's spaces. A sender may give none, and then only fetches models.

    `take_seed` gets the models that a sender offers to start from, and raises `InputError` if they do not fit.
    """

    def __init__(
        self,
        task: dict[str, Any],
        schemas: Mapping[str, Schema],
        warn: Callable[[str], None],
        take_seed: Callable[[Message], None] = lambda _: None,
        self_play: bool = False,
    ) -> None:
        self._task, self._schemas, self._warn, self._take_seed = task, schemas, warn, take_seed
        self._self_play = self_play
        self._senders: dict[str, SenderState] = {}
        self._owed: dict[SenderState, None] = {}
        self._notices: list[tuple[bytes, Message]] = []
        self.present: list[SenderState] = []
        """The senders of experience that are thought to be alive."""
        self.refused = 0

    @property
    def owing(self) -> bool:
        return bool(self._owed or self._notices)

    def receive(self, peer: bytes, message: Message, now: float) -> Experience | None:
        """Returns a batch's experience if the batch is the sender's next one. Raises `FrameError`."""
        name = message.field("sender", str)
        acked = message.field("acked", int)
        round_ = message.field("round", int)
        held = (message.field("run", str), message.field("version", int))
        sender = self._senders.get(name)
        if message.kind == "hello":
            sender = sender or self._admit(name, message)
        elif message.kind not in ("batch", "ping", "seed", "bye"):
            raise FrameError(f"the message is of an unknown kind, {message.kind!r:.40}")
        elif sender is None or message.field("ticket", str) != sender.ticket:
            self._notices.append((peer, unknown_ticket(message)))
            return None
        # After a restart we know nothing, so the sender says how far it had been acknowledged.
        sender.peer, sender.heard, sender.received = peer, now, max(sender.received, acked)
        if round_ > sender.round:
            sender.round, sender.expected = round_, 0
        if message.kind == "bye":
            sender.gone = True
            self.sweep(now)
            return None
        self._owed[sender] = None
        sender.wants_returns = message.fields.get("wants_returns") is True
        sender.held = max(held, sender.held) if held[0] == sender.held[0] else held
        if message.kind == "hello":
            self.sweep(now)
            return None
        if message.kind == "seed":
            try:
                self._take_seed(message)
            except InputError as cause:
                sender.seed_refusal = str(cause)[:2000]
                self._warn(f"The run cannot start from the model of {sender}: {cause}")
            return None
        number = message.field("number", int)
        if round_ == sender.round:
            sender.expected = max(
                sender.expected, number if message.kind == "batch" else message.field("sent", int)
            )
        if message.kind == "ping":
            sender.ping = max(sender.ping, number)
            if message.fields.get("member") is not None:
                sender.wants_member = message.field("member", int)
            if message.field("want", bool):
                sender.wants_model, sender.held = True, held
            return None
        if number != sender.received + 1:
            return None
        sender.received, sender.wants_model = number, sender.wants_model or sender.paced
        try:
            return read_experience(message, self._schemas)
        except InputError as cause:
            # The batch still counts as received, since sending it again would not mend it.
            self.refused += 1
            self._warn(f"Batch {number} from {sender} is refused: {cause}.")
            self._notices.append(
                (peer, Message("refused", {"sender": name, "number": number, "reason": str(cause)}))
            )
            return None

    def _admit(self, name: str, hello: Message) -> SenderState:
        task = hello.fields.get("task")
        if task is not None and task != self._task:
            raise FrameError(
                f"the spaces differ: the learner has {self._task!r:.600}, and the sender {task!r:.600}",
                final=True,
            )
        if hello.field("paced", bool) and bool(hello.fields.get("self_play")) != self._self_play:
            who = "the server" if self._self_play else "the collector"
            raise FrameError(f"only {who} has [self_play]. Give both the same table", final=True)
        if len(name) > 64 or len(self._senders) >= _MOST_SENDERS:
            raise FrameError(
                "the server cannot take this sender: its name is too long, or there are too many"
            )
        self._senders[name] = SenderState(
            name, hello.field("paced", bool), str(hello.fields.get("process", ""))[:100], gone=task is None
        )
        return self._senders[name]

    def describe(self, message: Message) -> str:
        """The message's sender, for the log."""
        return str(self._senders[message.field("sender", str)])

    def sweep(self, now: float) -> None:
        self._senders = {name: s for name, s in self._senders.items() if now - s.heard < _FORGET_SECONDS}
        self.present = [s for s in self._senders.values() if not s.gone and now - s.heard < SILENCE_SECONDS]

    def tell_everyone(self) -> None:
        self._owed |= dict.fromkeys(self.present)

    def answers(self, terms: Terms) -> Iterator[tuple[bytes, Message | int | None]]:
        """What to send to whom; None stands for the present model, and a number for that member of the pool.

        The answers acknowledge all the experience that `receive` has returned, so store the experience safely first.
        """
        notices, owed, self._notices, self._owed = self._notices, self._owed, [], {}
        yield from notices
        shared = attrs.asdict(terms, recurse=False)
        for sender in owed:
            if sender.wants_model and sender.held != (terms.run, terms.version):
                yield sender.peer, None
                sender.held = (terms.run, terms.version)
            if sender.wants_member in terms.pool:
                yield sender.peer, sender.wants_member
            sender.wants_model, sender.wants_member = False, None
            place = {
                "sender": sender.name,
                "ticket": sender.ticket,
                "round": sender.round,
                "ping": sender.ping,
                "seed_refusal": sender.seed_refusal,
            }
            yield (
                sender.peer,
                Message("status", {**shared, **place, "ack": sender.received, "expected": sender.expected}),
            )
