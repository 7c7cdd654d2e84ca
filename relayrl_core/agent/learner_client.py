"""An agent's link to its learner: a training server, or a child process."""

import contextlib
import itertools
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from relayrl_core.acting.collector import assign_policies
from relayrl_core.agent.child import SECONDS_TO_ANSWER, ChildLearner
from relayrl_core.agent.episode import Piece
from relayrl_core.agent.seeding import Seeding
from relayrl_core.config.config import Config
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.data.scores import LENGTH
from relayrl_core.errors import RelayError
from relayrl_core.link.client import Client
from relayrl_core.link.disk_queue import DiskQueue
from relayrl_core.link.outbox import Capacity, Outbox
from relayrl_core.link.payloads import experience_message, step_bytes, steps_per_frame
from relayrl_core.link.wire import LOCAL_WIRE, Message, Wire
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.environment import SOLE_AGENT, Task
from relayrl_core.plugins.transport import Endpoint

_FRAME_UNASKED = 1 << 20
"""Every learner takes a frame of this size, so one on disk fits whichever gets it."""
_log = logging.getLogger("relayrl")


class LearnerClient:
    """Pieces wait in one outbox, of `agent.buffer_size` for each actor, until they are acknowledged or on disk."""

    def __init__(
        self,
        config: Config,
        task: Task,
        first: dict[str, Model],
        use_models: Callable[[dict[str, Model]], None],
        actors: Callable[[], int],
    ) -> None:
        self._use_models, self._seeding, self._table = use_models, Seeding(first), config.agent
        self._policies, self._actors = dict.fromkeys(task.agents, SOLE_POLICY), actors
        self._uncounted = 0
        """Steps of single actors that do not yet make up a step of the whole team."""
        self._lock = threading.Lock()
        self._child: ChildLearner | None = None
        self._queue: DiskQueue[Piece | Experience] | None = None
        self.spaces, self.version = task.agents.get(SOLE_AGENT), -1
        """The version is that of the newest model."""
        self.capacity = Capacity("learner", self._room, config.agent.when_full)
        self._finished = self._given_up = self.closing = False
        """`closing` is set at shutdown, so that no actor goes on waiting."""
        patience, folder = config.link.connect_seconds, config.agent.queue_directory
        self._task, self._step_bytes = task, step_bytes(task)
        connect: Callable[[], Endpoint]
        if config.transport is not None:
            connect, wire = config.connector("training"), Wire(config.codecs, config.context())
        else:
            self._child = child = ChildLearner(config, task, first, self._use)
            connect, wire, patience = child.connect, LOCAL_WIRE, SECONDS_TO_ANSWER
            # An agent that must wait for the folder may end before it has it.
            if folder is None and (self.waits_for_folder or (child.folder.path / "queue").is_dir()):
                folder = child.folder.path / "queue"
        self._outbox: Outbox[Piece | Experience] = Outbox(self.capacity)
        try:
            self._queue = (
                None if folder is None else DiskQueue(folder, task.to_json(), self._outbox, self._pack)
            )
        except BaseException:
            self._close_child()
            raise
        greeting = {"task": task.to_json(), "paced": False}
        self._ready = threading.Event()
        if self._queue is None:
            self.client: Client[Any] = Client(
                connect, wire, greeting, self._pack, self._take, patience, self.capacity
            )
            self._outbox = self.client.outbox
        else:
            self.client = Client(connect, wire, greeting, self._queue.read, self._take, patience)
            self._queue.start(self.client.outbox, self.client.put)
        self._ready.set()

    def _room(self) -> int:
        full = self._queue is not None and self._queue.bytes >= self._table.queue_megabytes * 2**20
        return 0 if full else self._table.buffer_size * max(self._actors(), 1)

    @property
    def waits_for_folder(self) -> bool:
        return self._child is not None and self._child.process is None

    @property
    def backlog(self) -> int:
        """The pieces that are not yet acknowledged."""
        return len(self._outbox) + (self._queue.pieces if self._queue else 0)

    @property
    def piece_steps(self) -> int:
        """Longer pieces would reach the learner too late, or not fit in a frame."""
        terms = self.client.sender.terms
        limit = min(self.client.limit, _FRAME_UNASKED if self._queue else 64 << 20)
        return min(steps_per_frame(limit, self._step_bytes), terms.steps if terms else sys.maxsize)

    @property
    def draining(self) -> bool:
        return not self._finished and (terms := self.client.sender.terms) is not None and terms.draining

    @property
    def figures(self) -> dict[str, float]:
        """A child's, and the queue's. A server has monitors of its own."""
        queued = {"queue_megabytes": self._queue.bytes / 2**20} if self._queue else {}
        counts = terms.counts if (terms := self.client.sender.terms) else None
        return ({} if self._child is None else self.client.figures) | queued | (counts or {})

    @property
    def is_ready(self) -> bool:
        """Whether what is put now would soon be learned from."""
        return self.client.has_model and self.has_room()

    def _take(self, models: dict[str, Model]) -> None:
        self._ready.wait()
        model = next(iter(models.values()))
        if model.metadata.meaning and model.metadata.meaning.carry_size:
            self._step_bytes = step_bytes(self._task, model.metadata.meaning.carry_size)
        if self._seeding.admits(models, self.client.sender.terms):
            self._use(models)
            self.version = model.version

    def _use(self, models: dict[str, Model]) -> None:
        self._policies = assign_policies(self._task, models)
        self._use_models(models)

    def _pack(self, waiting: Iterator[Piece | Experience]) -> tuple[Message, int]:
        if isinstance(first := next(waiting), Experience):
            batches = dict(zip(self._policies.values(), first.batches.values(), strict=False))
            return experience_message(attrs.evolve(first, batches=batches)), 1
        unsent: Iterator[Any] = itertools.takewhile(
            lambda item: isinstance(item, Piece), itertools.chain([first], waiting)
        )
        pieces: list[Piece] = []
        steps, taken, most = 0, 0, self.piece_steps
        for piece in next(itertools.groupby(unsent, lambda piece: piece.form))[1]:
            if taken and steps + len(piece) > most:
                break
            taken += 1
            if not piece.packed:
                piece.packed = True
                pieces.append(piece)
                steps += len(piece)
        returns = [piece.episode_return for piece in pieces if piece.episode_return is not None]
        lengths = [float(p.first_step + len(p)) for p in pieces if p.episode_return is not None]
        parts: dict[str, list[Batch]] = {}
        for piece in pieces:
            parts.setdefault(self._policies[piece.label.agent or SOLE_AGENT], []).append(piece.batch())
        batches = {name: Batch.concatenate(own) for name, own in parts.items()}
        steps, self._uncounted = divmod(steps + self._uncounted, len(self._policies))
        return experience_message(
            Experience(batches, steps, returns, {LENGTH: lengths} if lengths else {})
        ), taken

    def has_room(self) -> bool:
        return self._finished or self._outbox.has_room()

    def make_room(self, leaving: Callable[[], bool]) -> None:
        client = self.client
        if client.failure is not None:
            raise client.failure
        if not self._finished:
            self._outbox.make_room(lambda: client.wait(lambda: self.has_room() or self.closing or leaving()))

    def put(self, item: Piece | Experience, last: bool) -> None:
        steps = len(item) if isinstance(item, Piece) else item.steps
        with self._lock:
            if not self._finished:
                (self.client if self._queue is None else self._outbox).put(item, steps, last)

    def store(self) -> None:
        """Returns once all that has been put is on disk, if there is a place for it."""
        if self._queue is not None:
            self._queue.work()

    def flush(self) -> None:
        """Waits until all that has been put so far, or left by another process, is acknowledged."""
        if self._queue is not None:
            self._queue.work(adopt=True)
        self.client.flush()

    def finish(self) -> None:
        """Answers a server that has all its steps."""
        with self._lock:
            self._finished = True
        _log.warning(
            "The training server has reached run.steps. Actors keep its last model, and send no more."
        )
        with contextlib.suppress(RelayError):  # Shutdown tries again, and has a caller to tell.
            self.close()

    def close(self) -> None:
        """If the learner is absent, this raises and keeps the outbox, unless all is on disk. It can be called again.

        A link that has failed for good raises once, since no further try could empty the outbox.
        """
        client = self.client
        try:
            if not self._given_up:
                self.flush()
        except RelayError as cause:
            if client.failure is None and self._queue is not None and self._queue.is_durable:
                _log.warning("%s %d trajectories stay on disk for the next agent.", cause, self.backlog)
            elif client.failure is None or not self.closing:
                raise
            else:
                self._given_up = True
                raise type(cause)(
                    f"{cause} {self.backlog} trajectories did not reach the learner."
                ) from cause
        client.close()
        if self._queue is not None:
            self._queue.close()
        self._close_child()

    def _close_child(self) -> None:
        if self._child is not None:
            self._child.close()
