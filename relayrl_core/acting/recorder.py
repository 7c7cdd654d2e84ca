"""Records one agent in many copies of an environment, and makes batches of the record."""

import logging
import os
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayrl_core.data.arrays import Array, Columns, Flags, Floats, Integers, join_masks, join_rows
from relayrl_core.data.batch import Batch
from relayrl_core.model.policy import Decision, Policy
from relayrl_core.plugins.environment import Outcome, View

_log = logging.getLogger("relayrl")


def _join_columns(parts: Sequence[Columns], rows: Integers) -> Columns:
    # `take` is several times quicker than indexing.
    return {path: column.take(rows, 0) for path, column in join_rows(parts).items()}


def _ends_of_runs(values: Integers) -> Flags:
    """True at the last of each run of equal values."""
    ends = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=ends[:-1])
    return ends


def _join_views(views: Sequence[View], rows: Integers) -> View:
    masks = join_masks(
        [view.masks for view in views], [len(next(iter(v.observations.values()))) for v in views]
    )
    states = None if views[0].states is None else np.concatenate([view.states for view in views])[rows]
    observations = _join_columns([view.observations for view in views], rows)
    return View(observations, None if masks is None else masks[rows], states)


class Recorder:
    """Keeps each step as it came, and leaves all arithmetic to `take`, which does it once for many steps."""

    def __init__(self, copies: int, actor_id: str | None = None) -> None:
        self._copies = copies
        self._streams: Array = np.frombuffer(os.urandom(16 * copies), np.uint8).reshape(copies, 16)
        ids = (actor_id or str(uuid.uuid4()) for _ in range(copies))
        self._actors: Array = np.array([list(uuid.UUID(each).bytes) for each in ids], np.uint8)
        self._episodes = np.zeros(copies, np.int64)
        self._positions = np.zeros(copies, np.int64)
        self._warned = False
        self._steps: list[tuple[View, Decision, Outcome]] = []
        self.record = self._steps.append
        """Takes what was seen, what was decided and what came of it."""

    def take(self, policy: Policy) -> Batch | None:
        """Everything recorded since the last call. Unfinished episodes are cut."""
        if not self._steps:
            return None
        views, decisions, outcomes = zip(*self._steps, strict=True)
        self._steps.clear()
        copies, everyone = self._copies, np.ones(self._copies, bool)
        active = np.array([everyone if view.active is None else view.active for view in views])
        # Steps came in order of time, and a batch has them in order of copy.
        copy, time = np.nonzero(active.T)
        rewards = self._credit(np.array([outcome.rewards for outcome in outcomes]), active, copy, time)
        if not len(copy):
            return None
        rows = time * copies + copy

        def column(parts: Sequence[Any]) -> Any:
            return None if any(part is None for part in parts) else np.concatenate(parts).take(rows, 0)

        terminated, truncated = (
            column([o.terminated for o in outcomes]),
            column([o.truncated for o in outcomes]),
        )
        ended = terminated | truncated
        (last,) = (ended | _ends_of_runs(copy)).nonzero()
        lengths = last - np.concatenate(([-1], last[:-1]))
        (times,) = np.bincount(time[last]).nonzero()
        place = times.searchsorted(time[last])
        final = _join_views([outcomes[t].reached for t in times], place * copies + copy[last])
        observed = np.array([everyone if (o := outcomes[t].observed) is None else o for t in times])
        seen = _join_views(views, rows)
        distribution = column([decision.distribution for decision in decisions])
        samples = log_probs = None
        if distribution is not None and policy.head is not None:
            samples = column([decision.samples for decision in decisions]).astype(np.float32, copy=False)
            log_probs = policy.head.log_prob(distribution, samples, seen.masks)
        episodes, first_steps = self._advance(copy[last], lengths, ended[last])
        return Batch(
            spaces=policy.spaces,
            observations=seen.observations,
            masks=seen.masks,
            states=seen.states,
            actions=_join_columns([decision.actions for decision in decisions], rows),
            samples=samples,
            log_probs=log_probs,
            rewards=rewards,
            versions=np.array([decision.version for decision in decisions], np.int64)[time],
            lengths=lengths,
            terminated=terminated[last],
            truncated=(truncated & ~terminated)[last],
            observed=observed[place, copy[last]],
            final_observations=final.observations,
            final_masks=final.masks,
            final_states=final.states,
            actor_ids=self._actors[copy[last]],
            stream_ids=self._streams[copy[last]],
            episodes=episodes,
            first_steps=first_steps,
        )

    def _credit(self, earned: Floats, active: Flags, copy: Integers, time: Integers) -> Floats:
        """A reward per step, from [time, copies]. One for an agent that has left goes to its last step."""
        rewards: Floats = earned[time, copy]
        if len(copy) == active.size:
            return rewards
        for when, where in np.argwhere((earned != 0) & ~active):
            if len(before := np.flatnonzero((copy == where) & (time < when))):
                rewards[before[-1]] += earned[when, where]
            elif not self._warned:
                self._warned = True
                _log.warning(
                    "The environment rewarded an agent that had left, after its last step was handed on. Such "
                    "rewards count in the return, but are not learned from or stored. Keep the agent in "
                    "the episode until its last reward."
                )
        return rewards

    def _advance(self, copy: Integers, lengths: Integers, ended: Flags) -> tuple[Integers, Integers]:
        """Each trajectory's episode and first step, given its copy, length and whether it ended."""
        rank = np.arange(len(copy)) - copy.searchsorted(copy)
        episodes, first_steps = self._episodes[copy] + rank, np.where(rank, 0, self._positions[copy])
        newest = _ends_of_runs(copy)
        self._episodes[copy[newest]] = (episodes + ended)[newest]
        self._positions[copy[newest]] = np.where(ended, 0, first_steps + lengths)[newest]
        return episodes, first_steps
