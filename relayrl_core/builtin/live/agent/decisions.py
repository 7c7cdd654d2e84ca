"""One-step episodes whose rewards come later, by key."""

import contextlib
import functools
import itertools
import logging
import os
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relayrl_core import (
    SOLE_POLICY,
    Action,
    Batch,
    Config,
    Experience,
    Flags,
    Label,
    Policy,
    RelayError,
    Spaces,
    Step,
    ThrottledLog,
)
from relayrl_core.builtin.live.activity.returns import Returns
from relayrl_core.builtin.live.agent.actor_state import ActorState
from relayrl_core.builtin.live.agent.key_share import KeyShare
from relayrl_core.builtin.live.agent.state import AgentState
from relayrl_core.builtin.live.agent.state_folder import program_state_folder
from relayrl_core.builtin.live.decisions.candidates import decisions_batch, with_candidates
from relayrl_core.builtin.live.decisions.ledger import FILE_NAME, Ledger, closed_experience
from relayrl_core.builtin.live.decisions.retries import RecentDecisions, stored_answer
from relayrl_core.builtin.live.decisions.shortcut import Shortcut
from relayrl_core.builtin.live.tables import AgentConfig, RewardsConfig
from relayrl_core.builtin.live.tags import read_tags
from relayrl_core.builtin.live.watcher import Ticker

_SECONDS_TO_GATHER, _MOST_WAITING, _MOST_CHARACTERS = 0.05, 256, 16_000


class _Decision(NamedTuple):
    key: str
    made: int
    step: Step
    label: Label
    own: bool
    answer: Action


def ledger_path(config: Config) -> Path | None:
    """The file for open decisions. None if no learner or sink outlives the process, so nothing need be kept."""
    if (directory := config[AgentConfig].queue_directory) is not None:
        return directory / FILE_NAME
    if config.run.out or config.file or config[AgentConfig].learn:
        folder = config.with_folder(None).run.out
        return folder and folder / f"agent-{FILE_NAME}"
    if any(sink.name != "memory" for sink in config.choices.get("sinks", ())):
        return program_state_folder(config) / FILE_NAME
    return None


class Decisions:
    """Decisions and rewards go to the training server. Without a server, a ledger in this process matches them."""

    def __init__(self, state: AgentState) -> None:
        config, self._state, self._outputs = state.config, state, state.outputs
        self.actor = ActorState(state, state.team.sole.common(), None, False, secrets.randbits(63), Label())
        self._learns, self._learner = config[AgentConfig].learn, state.outputs.learner
        self._remote = self._learns and config.choice("transport") is not None
        self._kept = self._learns or bool(state.outputs.routers.sinks)
        self._path = ledger_path(config)
        self._ended = False
        self.ledger = Ledger(self._path, config[RewardsConfig]) if self._kept and not self._remote else None
        self.failure: RelayError | None = None
        """Why the ledger's last write failed. None again once a write succeeds."""
        self.key_share: KeyShare | None = None
        """A pin for some of the keys."""
        self._recent = RecentDecisions(config[RewardsConfig].window_seconds)
        self._decisions: list[_Decision] = []
        self._rewards: list[tuple[str, int, float]] = []
        self._spaces: Spaces | None = None
        self._shortcut = Shortcut(np.random.default_rng())
        self._stream, self._number, self._characters, self._time = os.urandom(16), 0, 0, 0
        self._passing, self._closing, self._remembering = (threading.RLock() for _ in range(3))
        self._unstored, self._log_failure = b"", ThrottledLog(logging.ERROR)
        # Two threads, since closing decisions waits for the sinks, and must not delay the storing of new ones.
        self._tickers = [
            Ticker(name, lambda: _SECONDS_TO_GATHER * self._kept, functools.partial(self._tick, work))
            for name, work in (
                ("storing-decisions", self._store_waiting),
                ("closing-decisions", self._close_due),
            )
        ]

    def _now(self) -> int:
        """Unix nanoseconds. No value is given twice, so the time also identifies a call."""
        self._time = max(time.time_ns(), self._time + 1)
        return self._time

    def _make_room(self) -> None:
        if len(self._decisions) + len(self._rewards) >= _MOST_WAITING or self._characters > _MOST_CHARACTERS:
            if self._remote:
                self.actor.wait_for_outputs()
            self.pass_on(force=False)

    def decide(
        self,
        observation: Any,
        key: str,
        mask: Any,
        tags: Mapping[str, str] | None,
        best: bool | None,
        candidates: Any,
    ) -> Action:
        actor, label = self.actor, self.actor.label if tags is None else Label(None, read_tags(tags))
        latencies = self._outputs.latencies
        began = 0.0 if latencies is None else time.perf_counter()
        self._make_room()
        with actor.lock:
            if (policy := actor.handle.policy) is None or actor.closed or actor.routers.failure:
                policy = actor.prepare()
            if self.key_share is not None and self.key_share.covers(key):
                policy = self.key_share.policy
            rng = actor.rng if (self._learns if best is None else not best) else None
            if candidates is None and not policy.spaces.observations.candidates:
                step, fresh = policy.act(observation, mask, rng)
            elif mask is None and (
                quick := self._shortcut.act(policy, observation, candidates, rng is not None)
            ):
                step, fresh = quick
            else:
                step, fresh = policy.act(*with_candidates(policy, observation, candidates, mask), rng)
            action = self._record(policy, key, label, step, fresh) if self._kept else fresh
            if (
                activity := self._outputs.activity
            ) is not None and action is fresh:  # A retry does not count.
                activity.actions.append((policy.spaces.actions, step.actions))
        if latencies is not None:
            latencies.append(time.perf_counter() - began)
        return action

    def _record(self, policy: Policy, key: str, label: Label, step: Step, action: Action) -> Action:
        """Returns the answer to give: `action`, or for a retry the one that was given before."""
        if policy.spaces is not self._spaces and policy.spaces != self._spaces:
            self._recent = RecentDecisions(self._state.config[RewardsConfig].window_seconds)
        self._spaces, now = policy.spaces, self._now()
        with self._remembering:
            first, is_recent = self._recent.find(key, step, now), key in self._recent
            if first is None:
                if (
                    self.ledger
                    and not is_recent
                    and (stored := stored_answer(self.ledger, key, step, policy.spaces))
                ):
                    return stored
                self._recent.add(key, now, step)
        if first is not None:
            # The retry is still passed on, since only the ledger knows whether the first decision is still open.
            step, action = first, policy.action(first)
        self._characters += len(key) + sum(len(name) + len(text) for name, text in label.tags)
        is_pinned = self._state.team.sole.pinned or (self.key_share and policy is self.key_share.policy)
        self._decisions.append(_Decision(key, now, step, label, not is_pinned, action))
        return action

    def _forget(self, decisions: list[_Decision]) -> None:
        with self._remembering:
            for each in decisions:
                self._recent.remove(each.key, each.made)

    def withdraw(self) -> set[Action]:
        """Drops the decisions that have not been passed on, and returns their answers."""
        with self._passing:
            dropped = self._decisions[:]
            del self._decisions[: len(dropped)]
            self._forget(dropped)
        return {each.answer for each in dropped}

    def reward(self, key: str, reward: float) -> None:
        self._make_room()
        with self.actor.lock:
            self.actor.check_open()
            if self._kept:
                self._characters += len(key)
                self._rewards.append((key, self._now(), reward))

    def pass_on(self, force: bool = True) -> None:
        """Hands the waiting decisions and rewards to the ledger or the link.

        After a failure they go on waiting. Without `force`, a full link may drop them.
        """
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
                keys, pinned = [each[:2] for each in taken], [n for n, d in enumerate(taken) if not d.own]
                experience = Experience(batches, len(taken), decisions=keys, rewards=rewards, pinned=pinned)
                if self.ledger is not None:
                    with self._noting_failure():
                        self.ledger.add(experience, np.array([each.own for each in taken], bool))
                    self._forget(taken)
                elif self._learner is not None:
                    self._learner.put(experience, force)
                    self._outputs.count(len(taken), ())
                self._number += len(taken)
                del self._decisions[: len(taken)], self._rewards[: len(rewards)]
                if len(taken) == len(waiting) < most:  # Any others came during this call.
                    break

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except RelayError as cause:
            self.failure = cause
            raise
        self.failure = None

    def _to_batch(self, decisions: list[_Decision]) -> Batch:
        assert self._spaces is not None
        count, ones = len(decisions), np.ones(len(decisions), np.int64)
        return decisions_batch(
            self._spaces,
            [each.step for each in decisions],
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
        """Calls `pass_on`, and closes the decisions that are due by the Unix time `until`, or else by now."""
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
            # After a failure the ledger delivers a batch again. The sinks have kept its trajectories, and must
            # not get them twice.
            again, self._unstored = self._unstored == first, first
            sinks.write(() if again else batch.trajectories())
            sinks.flush()
        if (learner := self._learner) is not None and batch.spaces == learner.spaces:
            learner.put(closed_experience(SOLE_POLICY, batch, np.where(own, learner.version, -1)), True)
            learner.store()  # The ledger deletes these decisions next.
        self._outputs.count(len(batch), batch.rewards.tolist())
        if (activity := self._outputs.activity) is not None:
            activity.add_returns(Returns.of_decisions(batch))

    def _store_waiting(self) -> None:
        with self._passing:
            if self.actor.closed:
                return
            if not self._remote or self._outputs.has_room(self.actor.queue):
                self.pass_on()
            if self.ledger and self.failure:  # A server that is reported as failing may get no more requests.
                with self._noting_failure():
                    self.ledger.check_writable()

    def _close_due(self) -> None:
        with self._closing:
            if self.ledger and not self.actor.closed:
                # Another process may hold back a reward for this long.
                self.work(time.time() - 2 * _SECONDS_TO_GATHER)

    def _tick(self, work: Callable[[], None]) -> None:
        try:
            work()
        except RelayError as cause:
            self._log_failure("Decisions are held back: %s", cause)

    def close(self, reason: str) -> None:
        """Open decisions stay in their file. If this raises, it can be called again."""
        for ticker in self._tickers:
            ticker.stop()
        self.actor.close(reason)
        with self._closing, self._passing:
            if not self._ended:
                if self.ledger and self._path == program_state_folder(self._state.config) / FILE_NAME:
                    # A program that names no folder may never run again, so rewarded decisions go to its sinks now.
                    self.pass_on()
                    self.ledger.end_rewarded_windows()
                self.work(None if self._path else float("inf"))
                if self.ledger is not None:
                    self.ledger.close()
            self._ended = True
