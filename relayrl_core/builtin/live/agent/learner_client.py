"""An agent's link to its learner: a training server, or a child process."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from relayrl_core import (
    LOCAL_WIRE,
    SOLE_AGENT,
    Config,
    ConfigError,
    Endpoint,
    Experience,
    Model,
    RelayError,
    Task,
    Wire,
    after_fork,
    assign_policies,
)
from relayrl_core.builtin.live.agent.child import SECONDS_TO_ANSWER, ChildLearner
from relayrl_core.builtin.live.agent.episode import Piece
from relayrl_core.builtin.live.agent.packing import Packer
from relayrl_core.builtin.live.agent.seeding import Seeding
from relayrl_core.builtin.live.agent.state_folder import program_state_folder, remove_empty_folders
from relayrl_core.builtin.live.link.client import Client, connector
from relayrl_core.builtin.live.link.disk_queue import DiskQueue
from relayrl_core.builtin.live.link.outbox import Capacity, Outbox
from relayrl_core.builtin.live.link.payloads import step_bytes, steps_per_frame
from relayrl_core.builtin.live.tables import AgentConfig, LinkConfig

_SAFE_FRAME_BYTES = 1 << 20
"""Every learner takes a frame of this size, so a frame on disk fits whichever learner gets it later."""
_SECONDS_OF_SILENCE = 2.0
_log = logging.getLogger("relayrl")


class LearnerClient:
    """Pieces wait in one outbox until they are in the disk queue. It holds `agent.buffer_size` for each actor."""

    def __init__(
        self,
        config: Config,
        task: Task,
        first: Mapping[str, Model],
        use_models: Callable[[dict[str, Model]], None],
        actors: Callable[[], int],
    ) -> None:
        self._use_models, self._seeding, self._table = use_models, Seeding(first), config[AgentConfig]
        self._packer, self._actors = Packer(task, lambda: self.piece_steps), actors
        self._lock, self._swapping = threading.Lock(), threading.Lock()
        self._child: ChildLearner | None = None
        self._steps_since_hurry = 0
        """The steps that have been put since the queue was last told to hurry."""
        self.spaces, self.version = task.agents.get(SOLE_AGENT), -1
        """`spaces` is None for several policies. `version` is that of the learner's newest model."""
        self.capacity = Capacity("learner", self._room, config[AgentConfig].when_full)
        self._finished = self._given_up = self.closing = False
        """`closing` is set at shutdown, so that no actor goes on waiting."""
        patience = config[LinkConfig].connect_seconds
        self._task, self._step_bytes = task, step_bytes(task)
        connect: Callable[[], Endpoint]
        if config.choice("transport") is not None:
            connect, wire = connector(config, "training"), Wire.of(config)
        else:
            self._child = child = ChildLearner(config, task, first, self._use)
            connect, wire, patience = child.connect, LOCAL_WIRE, SECONDS_TO_ANSWER
        self._outbox: Outbox[Piece | Experience] = Outbox(self.capacity)
        try:
            self._queue = self._open_queue(config)
        except BaseException:
            self._close_child()
            raise
        after_fork(self._queue.disown)
        greeting = {"task": task.to_json(), "paced": False}
        self._ready = threading.Event()
        self.client: Client[Any] = Client(connect, wire, greeting, self._queue.read, self._take, patience)
        self._queue.start(self.client.outbox, self.client.put)
        self._ready.set()

    def _open_queue(self, config: Config) -> DiskQueue[Piece | Experience]:
        def open_in(folder: Path) -> DiskQueue[Piece | Experience]:
            return DiskQueue(folder, self._task.to_json(), self._outbox, self._packer.pack)

        if self._table.queue_directory is not None:
            return open_in(self._table.queue_directory)
        if self._child is not None:
            return open_in(self._child.folder.path / "queue")
        own = program_state_folder(config) / "queue"
        if config.run.out is not None:
            try:
                return open_in(config.run.out / "queue")
            except ConfigError:  # A config that is shared with the server may name a folder on its machine.
                _log.warning("%s cannot be written here, so experience waits in %s.", config.run.out, own)
        return open_in(own)

    @property
    def _disk_is_full(self) -> bool:
        return self._queue.bytes >= self._table.queue_megabytes * 2**20

    def _room(self) -> int:
        return 0 if self._disk_is_full else self._table.buffer_size * max(self._actors(), 1)

    @property
    def waits_for_folder(self) -> bool:
        return self._child is not None and self._child.process is None

    @property
    def backlog(self) -> int:
        """The pieces that are not yet acknowledged."""
        return len(self._outbox) + self._queue.pieces

    @property
    def piece_steps(self) -> int:
        """The most steps in a piece. Longer pieces would reach the learner too late, or not fit in a frame."""
        terms = self.client.sender.terms
        return min(self.frame_steps, terms.steps if terms else sys.maxsize)

    @property
    def frame_steps(self) -> int:
        """How many steps surely fit in a frame."""
        limit = min(self.client.limit, _SAFE_FRAME_BYTES if self._child is None else 64 << 20)
        return steps_per_frame(limit, self._step_bytes)

    @property
    def draining(self) -> bool:
        return not self._finished and (terms := self.client.sender.terms) is not None and terms.draining

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of the disk queue and of a child learner. A server shows its metrics to its own monitors."""
        queued = {"queue_megabytes": self._queue.bytes / 2**20}
        counts = terms.counts if (terms := self.client.sender.terms) else {}
        return ({} if self._child is None else self.client.metrics) | queued | counts

    @property
    def is_ready(self) -> bool:
        """Whether what is put now would soon be learned from."""
        return self.client.has_model and self.has_room()

    def _take(self, models: dict[str, Model]) -> None:
        self._ready.wait()
        model = next(iter(models.values()))
        if model.metadata.meaning and model.metadata.meaning.carry_size:
            self._step_bytes = step_bytes(self._task, model.metadata.meaning.carry_size)
        if self._seeding.admits(models, self.client.sender):
            with self._swapping:
                self._use(models)
                self.version = model.version

    def start_on_saved_models(self) -> None:
        """Lets the agent act at once, while its child learner is still reading the checkpoint."""
        with self._swapping:
            if self._child is not None and self.version < 0:
                self._child.use_saved_models()

    def _use(self, models: dict[str, Model]) -> None:
        self._packer.policies = assign_policies(self._task.agents, models)
        self._use_models(models)

    def has_room(self) -> bool:
        return self._finished or self._outbox.has_room()

    def make_room(self, leaving: Callable[[], bool]) -> None:
        client = self.client
        if client.failure is not None:
            raise client.failure
        if self._finished:
            return
        # While the disk has room, a full outbox only waits for the queue's thread, whatever `when_full` says.
        while not (self.has_room() or self._disk_is_full or self.closing or leaving()):
            self._queue.hurry()
            time.sleep(0.001)
        self._outbox.make_room(lambda: client.wait(lambda: self.has_room() or self.closing or leaving()))
        if (
            self._child is not None
            and self._table.queue_directory is None
            and self._table.when_full == "wait"
        ):
            self._keep_pace()

    def _keep_pace(self) -> None:
        """Slows a program that outruns its own child learner, which would otherwise fall ever further behind."""
        if (backlog := self.backlog) >= self._room() and self.client.has_model:
            self.client.wait(
                lambda: self.backlog < backlog or self.client.silence > _SECONDS_OF_SILENCE, seconds=1
            )

    def put(self, item: Piece | Experience, last: bool) -> None:
        steps = len(item) if isinstance(item, Piece) else item.steps
        with self._lock:
            if not self._finished:
                self._outbox.put(item, steps, last or not self._disk_is_full)
            self._steps_since_hurry += steps
            if self._steps_since_hurry >= self.piece_steps:  # Enough for an update, which should not wait.
                self._steps_since_hurry = 0
                self._queue.hurry()

    def store(self) -> None:
        """Returns once all that has been put is on disk."""
        self._queue.work()

    def put_on_disk(self, items: Iterable[Experience]) -> None:
        """Raises if the disk refuses them. They are then still sent from memory."""
        unstored = self._queue.unstored_frames
        for item in items:
            self.put(item, last=False)
        self.store()
        if self._queue.unstored_frames != unstored:
            raise RelayError(f"{self._queue.folder}: the queue to the learner cannot be written.")

    def watch_progress(self) -> Callable[[], bool]:
        """A function that says whether the learner has taken all that is stored by now, and its model has come."""
        client, added = self.client, self.client.outbox.added

        def caught_up() -> bool:
            if client.outbox.acknowledged < added or (terms := client.sender.terms) is None:
                return False
            # An off-policy learner has a new model at every step, and sends only a few each second.
            return not terms.on_policy or self.version >= terms.version

        return caught_up

    def flush(self) -> None:
        """Waits until all that has been put so far, or left by another process, is acknowledged."""
        self._queue.work(adopt=True)
        self.client.flush()

    def finish(self) -> None:
        """Sends what is left and closes the link, once the server has reached `run.steps`."""
        with self._lock:
            self._finished = True
        _log.warning(
            "The training server has reached run.steps. Actors keep its last model, and send no more."
        )
        with contextlib.suppress(RelayError):  # Shutdown tries again, and has a caller to tell.
            self.close()

    def close(self) -> None:
        """If the learner is absent, this raises and keeps the outbox, unless all is on disk. Call it again to retry.

        A link that has failed for good raises once, since no further try could empty the outbox.
        """
        client = self.client
        try:
            if not self._given_up:
                self.flush()
        except RelayError as cause:
            if client.failure is None and self._queue.is_durable:
                _log.warning("%s %d trajectories stay on disk for the next agent.", cause, self.backlog)
            elif client.failure is None or not self.closing:
                raise
            else:
                self._given_up = True
                raise type(cause)(
                    f"{cause} {self.backlog} trajectories did not reach the learner, and stay in {self._queue.folder}."
                ) from cause
        client.close()
        self._queue.close()
        if self._table.queue_directory is None:
            remove_empty_folders(self._queue.folder, self._queue.made)
        self._close_child()

    def _close_child(self) -> None:
        if self._child is not None:
            self._child.close()
