"""One-step episodes whose rewards come later, by key."""

import itertools
import logging
import os
import secrets
import threading
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relayrl_core.agent.actor_state import ActorState
from relayrl_core.agent.state import AgentState
from relayrl_core.agent.watcher import Ticker
from relayrl_core.config.config import Config
from relayrl_core.data.arrays import Flags
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.data.labels import UNLABELLED, Label, read_tags
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import Step, View, make_batch
from relayrl_core.errors import RelayError
from relayrl_core.model.action import Action
from relayrl_core.model.model import SOLE_POLICY
from relayrl_core.outputs.ledger import FILE_NAME, Ledger, closed_experience

_SECONDS_TO_GATHER, _MOST_WAITING, _MOST_CHARACTERS = 0.05, 256, 16_000
_log = logging.getLogger("relayrl")


class _Decision(NamedTuple):
    key: str
    made: int
    step: Step
    label: Label
    own: bool


def ledger_path(config: Config) -> Path | None:
    """None if the config names no place, and has no file to name one after."""
    if config.agent.queue_directory is not None:
        return config.agent.queue_directory / FILE_NAME
    folder = config.with_folder(None).run.out if config.run.out or config.file or config.agent.learn else None
    return folder and folder / f"agent-{FILE_NAME}"


class Decisions:
    """They go to the training server as they are. Without one, they meet their rewards in a ledger here."""

    def __init__(self, state: AgentState) -> None:
        config, self._state, self._outputs = state.config, state, state.outputs
        self.actor = ActorState(state, state.handles.common(), None, False, secrets.randbits(63), UNLABELLED)
        self._learns, self._learner = config.agent.learn, state.outputs.learner
        self._remote = self._learns and config.transport is not None
        self._kept = self._learns or bool(state.outputs.routers.sinks)
        self._path = ledger_path(config)
        self._ended = False
        self.ledger = Ledger(self._path, config.rewards) if self._kept and not self._remote else None
        if self.ledger and self._path is None:
            _log.warning(
                "Open decisions are closed at shutdown, and lost in a kill. To keep them, set run.out."
            )
        self._decisions: list[_Decision] = []
        self._rewards: list[tuple[str, int, float]] = []
        self._spaces: Spaces | None = None
        self._stream, self._number, self._characters, self._time = os.urandom(16), 0, 0, 0
        self._passing, self._closing = threading.RLock(), threading.RLock()
        self._unstored, self._failures = b"", 0
        self._ticker = Ticker("decisions", lambda: _SECONDS_TO_GATHER * self._kept, self._tick)

    def _now(self) -> int:
        """It never repeats, so it also tells one call from another."""
        self._time = max(time.time_ns(), self._time + 1)
        return self._time

    def _make_room(self) -> None:
        if len(self._decisions) + len(self._rewards) >= _MOST_WAITING or self._characters > _MOST_CHARACTERS:
            if self._remote:
                self._outputs.make_room(self.actor.queue)
            self.pass_on(force=False)

    def decide(
        self, observation: Any, key: str, mask: Any, tags: Mapping[str, str] | None, best: bool | None
    ) -> Action:
        actor, label = self.actor, UNLABELLED if tags is None else Label(None, read_tags(tags))
        self._make_room()
        with actor.lock:
            if (policy := actor.handle.policy) is None or actor.closed or actor.routers.failure:
                policy = actor.prepare()
            own = self._state.handles.pinned is None
            step, action = policy.act(
                observation, mask, actor.rng if (self._learns if best is None else not best) else None
            )
            if self._kept:
                self._spaces = policy.spaces
                self._characters += len(key) + sum(len(name) + len(text) for name, text in label.tags)
                self._decisions.append(_Decision(key, self._now(), step, label, own))
        return action

    def reward(self, key: str, reward: float) -> None:
        self._make_room()
        with self.actor.lock:
            self.actor.check_open()
            if self._kept:
                self._characters += len(key)
                self._rewards.append((key, self._now(), reward))

    def pass_on(self, force: bool = True) -> None:
        """Hands what waits to the ledger or the link. What fails stays. Unless forced, the link may drop it."""
        with self._passing:
            self._characters = 0
            most = self._learner.piece_steps if self._remote and self._learner else _MOST_WAITING
            while self._decisions or self._rewards:
                waiting, rewards = self._decisions[:most], self._rewards[:]
                forms = itertools.groupby(
                    waiting, lambda d: (d.step.distribution is None, getattr(d.step.carries, "shape", None))
                )
                taken = list(next(forms)[1]) if waiting else []
                batches = {SOLE_POLICY: self._to_batch(taken)} if taken else {}
                experience = Experience(
                    batches, len(taken), decisions=[each[:2] for each in taken], rewards=rewards
                )
                if self.ledger is not None:
                    self.ledger.add(experience, np.array([each.own for each in taken], bool))
                elif self._learner is not None:
                    self._learner.put(experience, force)
                    self._outputs.count(len(taken), ())
                self._number += len(taken)
                del self._decisions[: len(taken)], self._rewards[: len(rewards)]
                if len(taken) == len(waiting) < most:  # The rest has come meanwhile.
                    break

    def _to_batch(self, decisions: list[_Decision]) -> Batch:
        assert self._spaces is not None
        count, ones = len(decisions), np.ones(len(decisions), np.int64)
        return make_batch(
            self._spaces,
            [each.step for each in decisions],
            [View(self._spaces.observations.zeros(count))],
            rewards=np.zeros(count, np.float32),
            lengths=ones,
            terminated=ones == 1,
            truncated=ones == 0,
            observed=ones == 0,
            actor_ids=np.frombuffer(uuid.UUID(self.actor.id).bytes * count, np.uint8).reshape(count, 16),
            stream_ids=np.frombuffer(self._stream * count, np.uint8).reshape(count, 16),
            episodes=np.arange(self._number, self._number + count, dtype=np.int64),
            first_steps=0 * ones,
            labels=np.fromiter((each.label for each in decisions), object, count),
        )

    def work(self, until: float | None = None) -> None:
        """Passes on what waits, and closes what is due by that Unix time, or else by now."""
        until, learner = until or time.time(), self._learner
        self.pass_on()
        with self._closing:
            while (
                self.ledger
                and (learner is None or learner.is_ready)
                and self.ledger.close_some(until, self._deliver)
            ):
                self.pass_on()

    def _deliver(self, batch: Batch, own: Flags) -> None:
        sinks = self._outputs.routers.sinks
        first = batch.stream_ids[0].tobytes() + batch.episodes[0].tobytes()
        if sinks:
            # The sinks keep what they have failed to write, and must not get it twice.
            again, self._unstored = self._unstored == first, first
            sinks.write(() if again else batch.trajectories())
            sinks.flush()
        if (learner := self._learner) is not None and batch.spaces == learner.spaces:
            learner.put(closed_experience(SOLE_POLICY, batch, np.where(own, learner.version, -1)), True)
        self._outputs.count(len(batch), batch.rewards.tolist())

    def _tick(self) -> None:
        try:
            with self._closing:
                if not self.actor.closed and (not self._remote or self._outputs.has_room(self.actor.queue)):
                    self.work(
                        time.time() - 2 * _SECONDS_TO_GATHER
                    )  # Another process may hold a reward so long.
        except RelayError as cause:
            self._failures += 1
            if self._failures.bit_count() == 1:
                _log.error("Decisions are held back: %s", cause)

    def close(self, reason: str) -> None:
        """Open decisions stay in their file. If it raises, it can be called again."""
        self._ticker.stop()
        self.actor.close(reason)
        with self._closing:
            if not self._ended:
                self.work(None if self._path else float("inf"))
                if self.ledger is not None:
                    self.ledger.close()
            self._ended = True
