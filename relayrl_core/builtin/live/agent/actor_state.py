"""One actor's model, its present episode, and how the episode's steps reach the sinks and the learner."""

import logging
import threading
import uuid
from typing import Any

import numpy as np

from relayrl_core import Floats, Label, ModelError, Policy, RelayError, Spaces, Step, View
from relayrl_core.builtin.live.agent.episode import EpisodeBuffer
from relayrl_core.builtin.live.agent.handles import ModelHandle
from relayrl_core.builtin.live.agent.state import AgentState
from relayrl_core.builtin.live.decisions.candidates import refuse_actors
from relayrl_core.builtin.live.tables import AgentConfig

_log = logging.getLogger("relayrl")


class ActorState:
    """A caller holds `lock` to prepare, record or end."""

    def __init__(
        self,
        agent: AgentState,
        handle: ModelHandle,
        longest: int | None,
        deterministic: bool | None,
        seed: int,
        label: Label,
    ) -> None:
        self.agent, self.handle, self.seed, self.label = agent, handle, seed, label
        self.id, self.episode = str(uuid.uuid4()), EpisodeBuffer(label)
        self.memory: Floats | None = None
        """What the actor's policy keeps between the steps of the present episode."""
        self.spaces: Spaces | None = None
        """The spaces of the actor's last step."""
        self.nametag: str | None = None
        self.lock = threading.RLock()  # A signal handler may call `shutdown` in the middle of a request.
        self._chosen, self._noise = (longest, deterministic), np.random.default_rng(seed)
        self._warned = False
        self.open()

    def __repr__(self) -> str:
        return f"<Actor {self.nametag or self.id}>"

    def open(self) -> None:
        length, deterministic = self._chosen
        self.outputs, self.routers = self.agent.outputs, self.agent.outputs.routers
        learns = self.agent.config[AgentConfig].learn
        self.longest = length or self.agent.config[AgentConfig].max_traj_length
        self._most = self.limit = 0
        """A piece has at most `_most` steps.

        A request calls `prepare` once the episode has `limit` steps. That is `_most` too, or 0 if the next
        request must mark the actor as active.
        """
        self._needs_draft = self.due = False
        """`due` is set if the timer found the actor busy, so that the actor's own thread calls `send_unfinished`."""
        self.queue = self.outputs.new_queue()
        self._closing = False
        self.rng = self._noise if (learns if deterministic is None else not deterministic) else None
        self.closed: str | None = None

    def _hand_over(self, last: bool = False) -> None:
        episode = self.episode
        while episode.unsent:
            self.outputs.put(self.queue, episode.unsent[0], last)
            del episode.unsent[:1]

    def check_open(self) -> None:
        if self.closed:
            raise RelayError(f"{self} cannot be used: {self.closed}")
        self.routers.raise_failure()

    def read_state(self, state: Any) -> Floats | None:
        if state is None and self.label.agent is None:
            return None
        self.check_open()
        return self.agent.read_state(self.label.agent, state)

    def prepare(self) -> Policy:
        """Raises whatever would stop the next action from being recorded."""
        self.check_open()
        remote = self.handle.remote
        if (learner := self.outputs.learner) is not None:
            learner.client.wait(
                lambda: (learner.client.has_model if remote else self.handle.policy) or learner.closing,
                patient=learner.waits_for_folder,
            )
        if remote and self.handle.policy is None and self.agent.inference is not None:
            self.agent.inference.open()
        if (policy := self.handle.policy) is None:
            path = self.agent.config[AgentConfig].model
            remedy = (
                f"None could be loaded from {path}."
                if path
                else "Give one to Agent, new_actor or update_model."
            )
            raise ModelError(f"{self} has no model. {remedy}")
        self.make_room()
        return policy

    def make_room(self) -> None:
        """Waits, if the next step would cut a piece for which the outputs have no room."""
        self.mark_active()
        if len(self.episode.steps) >= self._most:
            self.wait_for_outputs()

    def wait_for_outputs(self) -> None:
        self.outputs.make_room(self.queue, lambda: self._closing)

    def mark_active(self) -> None:
        """Has the timer visit this actor, and works out how long its next piece may be."""
        self._needs_draft, most = True, self.longest - self.episode.held
        self.outputs.unfinished.active.add(self)
        self._most = min(most, learner.piece_steps) if (learner := self.outputs.learner) else most
        self.limit = self._most

    def record(self, spaces: Spaces, step: Step, reward: float) -> None:
        if self.closed:
            self.check_open()
        episode = self.episode
        if episode.steps:
            episode.rewards[len(episode.steps) - 1 :] = (reward,)  # An interrupted request may have left one.
        elif spaces.observations.candidates:
            refuse_actors(spaces.observation)
        elif reward and not self._warned:
            self._warned = True
            _log.warning(
                "%s: a reward with an episode's first request belongs to no action, and is ignored.", self
            )
        self.memory, self.spaces = step.memory, spaces
        episode.steps.append(step)
        if len(episode.steps) > self.limit or (step.version < 0) != (episode.steps[0].version < 0):
            self.cut()

    def cut(self) -> None:
        """Cuts a full piece. With a learner, also cuts where a model's steps and given ones meet."""
        steps = self.episode.steps
        mixed = self.outputs.learner is not None and (steps[0].version < 0) != (steps[-1].version < 0)
        if mixed or len(steps) > self._most:
            self._cut()
            self.mark_active()
        if self.due:
            self.send_unfinished()

    def _cut(self) -> None:
        episode = self.episode
        if len(episode.steps) > 1 and self.spaces is not None:
            hold = self.outputs.holds and episode.held + len(episode.steps) <= self.longest
            episode.cut(self.spaces, self.id, hold)
            self._hand_over()

    def end(self, spaces: Spaces, reward: float, final: View | None, truncated: bool) -> None:
        self.wait_for_outputs()
        self.memory = None
        self.episode.end(spaces, self.id, reward, final, not truncated, truncated)
        self._hand_over()

    def send_unfinished(self) -> None:
        """Cuts a piece for the learner and a draft for the sinks. The timer then skips the actor until it acts."""
        if not self.lock.acquire(blocking=False):
            # An actor in a tight loop is hardly ever free, so its own thread does this at the end of its step.
            self.due, self.limit = True, 0
            return
        try:
            outputs, self.due, self.limit = self.outputs, False, 0
            if outputs.learner is None or outputs.has_room(self.queue):
                outputs.unfinished.active.discard(self)
                if outputs.learner is not None:
                    self._cut()
            if outputs.drafts and self._needs_draft and self.episode.steps and self.spaces is not None:
                outputs.unfinished.pieces.append(self.episode.draft(self.spaces, self.id))
            self._needs_draft = False
        finally:
            self.lock.release()

    def close(self, reason: str) -> None:
        """Sends the unfinished episode on, and refuses further calls."""
        self._closing = True
        with self.lock:
            self.closed = reason
            self.abandon()
            self.outputs.unfinished.active.discard(self)

    def after_fork(self, refusal: str | None) -> None:
        """Starts an empty episode, since the parent process sends the steps so far."""
        self.lock, self.episode, self.closed = threading.RLock(), EpisodeBuffer(self.label), refusal

    def abandon(self) -> None:
        self.memory = None
        if self.episode.steps and self.spaces is not None:
            self.episode.end(self.spaces, self.id, 0.0, None, False, False)
        self._hand_over(last=True)
