"""An agent's link to its learner: a training server, or a child process."""

import contextlib
import itertools
import logging
import sys
import threading
from collections.abc import Callable, Iterator

import attrs

from relayrl_core.agent.episode import Piece
from relayrl_core.config.config import Config
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.data.layout import Space
from relayrl_core.data.scores import LENGTH
from relayrl_core.data.spaces import Spaces
from relayrl_core.environments.opening import find_task
from relayrl_core.errors import ConfigError, RelayError
from relayrl_core.link.client import Client
from relayrl_core.link.outbox import Capacity
from relayrl_core.link.payloads import step_bytes, steps_per_frame
from relayrl_core.link.wire import LOCAL_WIRE, Wire
from relayrl_core.model.model import SOLE_POLICY, Model
from relayrl_core.plugins.environment import SOLE_AGENT, Task
from relayrl_core.processes.children import Children
from relayrl_core.processes.jobs import write_job

_CHILD_SECONDS = 120.0
_log = logging.getLogger("relayrl")


def find_spaces(config: Config, observation: Space | None, action: Space | None) -> Spaces:
    if observation is not None and action is not None:
        return Spaces(observation, action)
    if config.env is None:
        raise ConfigError(
            f"{config.label}: agent.learn needs the spaces. Pass observation_space and action_space to Agent, "
            "or give env.id."
        )
    return config.context(task=find_task(config)).spaces


class LearnerClient:
    """Pieces wait in one queue, of `agent.buffer_size` for each actor, until they are acknowledged."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        first: Model | None,
        use_model: Callable[[Model], None],
        actors: Callable[[], int],
    ) -> None:
        self._use_model, table = use_model, config.agent
        self._policy, self._child = SOLE_POLICY, None
        self._lock = threading.Lock()
        self.capacity = Capacity("learner", lambda: table.buffer_size * max(actors(), 1), table.when_full)
        self._finished = self._given_up = False
        self.closing = False
        """Set at shutdown, so that no actor goes on waiting."""
        task, patience = Task({SOLE_AGENT: spaces}), config.link.connect_seconds
        if config.transport is not None:
            connect, wire = config.connector("training"), Wire(config.codecs, config.context())
        else:
            self._child = child = _start_child(config, task, first)
            connect, wire, patience = lambda: child, LOCAL_WIRE, _CHILD_SECONDS
        self._step_bytes = step_bytes(task)
        greeting = {"task": task.to_json(), "paced": False}
        self.client = Client(connect, wire, greeting, self._pack, self._take, patience, self.capacity)

    @property
    def piece_steps(self) -> int:
        """Longer pieces would reach the learner too late, or not fit in a frame."""
        terms = self.client.sender.terms
        fitting = steps_per_frame(min(self.client.limit, 64 << 20), self._step_bytes)
        return min(fitting, terms.steps if terms else sys.maxsize)

    @property
    def draining(self) -> bool:
        return not self._finished and (terms := self.client.sender.terms) is not None and terms.draining

    @property
    def figures(self) -> dict[str, float]:
        """A child's. A server has monitors of its own."""
        return {} if self._child is None else self.client.figures

    def _take(self, models: dict[str, Model]) -> None:
        self._policy, model = next(iter(models.items()))
        self._use_model(model)

    def _pack(self, unsent: Iterator[Piece]) -> tuple[Experience, int]:
        pieces: list[Piece] = []
        steps, taken, most = 0, 0, self.piece_steps
        # Joining drawn and undrawn steps would lose the log-probabilities of all.
        for piece in next(itertools.groupby(unsent, lambda piece: piece.drawn))[1]:
            if taken and steps + len(piece) > most:
                break
            taken += 1
            if not piece.packed:
                piece.packed = True
                pieces.append(piece)
                steps += len(piece)
        returns = [piece.episode_return for piece in pieces if piece.episode_return is not None]
        lengths = [float(p.first_step + len(p)) for p in pieces if p.episode_return is not None]
        batches = {self._policy: Batch.concatenate([piece.batch() for piece in pieces])} if pieces else {}
        return Experience(batches, steps, returns, {LENGTH: lengths} if lengths else {}), taken

    def has_room(self) -> bool:
        return self._finished or self.client.outbox.has_room()

    def make_room(self, leaving: Callable[[], bool]) -> None:
        client = self.client
        if client.failure is not None:
            raise client.failure
        if not self._finished:
            client.outbox.make_room(lambda: client.wait(lambda: self.has_room() or self.closing or leaving()))

    def put(self, piece: Piece, last: bool) -> None:
        with self._lock:
            if not self._finished:
                self.client.put(piece, len(piece), last)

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
        """If the learner is absent, this raises and keeps the queue. It can be called again.

        A link that has failed for good raises once, since no further try could empty the queue.
        """
        client = self.client
        try:
            if not self._given_up:
                client.flush()
        except RelayError as cause:
            if client.failure is None or not self.closing:
                raise
            self._given_up = True
            raise type(cause)(f"{cause} {client.backlog} trajectories did not reach the learner.") from cause
        client.close()
        if self._child is not None:
            self._child.close()
            self._child.raise_last_words()


def _start_child(config: Config, task: Task, first: Model | None) -> Children:
    config = config.with_folder(None)
    assert config.run.out is not None
    if first is not None and config.run.start_from is None:
        config = attrs.evolve(
            config, run=attrs.evolve(config.run, start_from=first.save(config.run.out / "start"))
        )
    job = write_job(config, ("run", "env", "eval", "algorithm"), task=task.to_json())
    return Children("relayrl_core.serving.child_learner:learn", [job], "learner", _CHILD_SECONDS)
