"""Records one agent in many copies of an environment, and makes batches of the record."""

import logging
import os
import uuid

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Flags, Floats, Integers
from relayrl_core.data.batch import Batch
from relayrl_core.data.labels import UNLABELLED, Label, label_column
from relayrl_core.data.steps import Step, make_batch
from relayrl_core.model.policy import Policy
from relayrl_core.plugins.environment import Outcome

_log = logging.getLogger("relayrl")


def _ends_of_runs(values: Integers) -> Flags:
    """True at the last of each run of equal values."""
    ends = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=ends[:-1])
    return ends


class Recorder:
    """Keeps each step as it came, and leaves all arithmetic to `take`, which does it once for many steps."""

    def __init__(self, copies: int, actor_id: str | None = None, label: Label = UNLABELLED) -> None:
        self._copies = copies
        self._streams: Array = np.frombuffer(os.urandom(16 * copies), np.uint8).reshape(copies, 16)
        ids = (actor_id or str(uuid.uuid4()) for _ in range(copies))
        self._actors: Array = np.array([list(uuid.UUID(each).bytes) for each in ids], np.uint8)
        self._episodes = np.zeros(copies, np.int64)
        self._positions = np.zeros(copies, np.int64)
        self._everyone, self._ones = np.ones(copies, bool), np.ones(copies, np.int64)
        self._labels, self._warned = label_column(label, copies), False
        self._steps: list[tuple[Flags | None, Step, Outcome]] = []
        self.clear = self._steps.clear
        self.record = self._steps.append
        """Takes the active copies, what was seen and chosen, and what came of it."""
        self._moves: list[tuple[Flags, Step]] = []
        """Those that await their outcome, with the copies in which they do."""

    def record_turn(self, active: Flags | None, step: Step, outcome: Outcome) -> None:
        """In place of `record`, where a move's outcome comes at the player's next turn."""
        assert active is not None and outcome.resolved is not None
        waiting = []
        for rows, move in (*self._moves, (active, step)):
            if np.count_nonzero(due := rows & outcome.resolved):
                self.record((due, move, attrs.evolve(outcome, rewards=outcome.rewards * due)))
            if np.count_nonzero(left := rows & ~due):
                waiting.append((left, move))
        self._moves = waiting

    def take(self, policy: Policy, log_probs: bool = True) -> Batch | None:
        """Everything recorded since the last call. Unfinished episodes are cut."""
        if not self._steps:
            return None
        actives, steps, outcomes = zip(*self._steps, strict=True)
        self._steps.clear()
        copies, everyone = self._copies, self._everyone
        if (
            len(steps) == 1
            and actives[0] is None
            and (only := outcomes[0]).following is only.reached
            and only.observed is None
            and not (np.count_nonzero(only.terminated) or np.count_nonzero(only.truncated))
        ):
            # What an off-policy learner gets at most steps: every array is there already.
            first_steps, self._positions = self._positions, self._positions + 1
            return make_batch(
                policy.spaces,
                steps,
                [only.reached],
                log_probs=log_probs,
                borrow=True,
                rewards=only.rewards,
                lengths=self._ones,
                terminated=only.terminated,
                truncated=only.truncated,
                observed=everyone,
                actor_ids=self._actors,
                stream_ids=self._streams,
                episodes=self._episodes,
                first_steps=first_steps,
                labels=self._labels,
            )
        active = np.array([everyone if flags is None else flags for flags in actives])
        # Steps came in order of time, and a batch has them in order of copy.
        copy, time = np.nonzero(active.T)
        rewards = self._credit(np.array([outcome.rewards for outcome in outcomes]), active, copy, time)
        if not len(copy):
            return None
        rows = time * copies + copy
        terminated = np.concatenate([outcome.terminated for outcome in outcomes]).take(rows)
        truncated = np.concatenate([outcome.truncated for outcome in outcomes]).take(rows)
        ended = terminated | truncated
        (last,) = (ended | _ends_of_runs(copy)).nonzero()
        lengths = last - np.concatenate(([-1], last[:-1]))
        (times,) = np.bincount(time[last]).nonzero()
        place = times.searchsorted(time[last])
        observed = np.array([everyone if (o := outcomes[t].observed) is None else o for t in times])
        episodes, first_steps = self._advance(copy[last], lengths, ended[last])
        return make_batch(
            policy.spaces,
            steps,
            [outcomes[t].reached for t in times],
            (rows, place * copies + copy[last]),
            log_probs=log_probs,
            rewards=rewards,
            lengths=lengths,
            terminated=terminated[last],
            truncated=(truncated & ~terminated)[last],
            observed=observed[place, copy[last]],
            actor_ids=self._actors[copy[last]],
            stream_ids=self._streams[copy[last]],
            episodes=episodes,
            first_steps=first_steps,
            labels=self._labels[copy[last]],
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
        newest, self._episodes = _ends_of_runs(copy), self._episodes.copy()  # A batch may have borrowed it.
        self._episodes[copy[newest]] = (episodes + ended)[newest]
        self._positions[copy[newest]] = np.where(ended, 0, first_steps + lengths)[newest]
        return episodes, first_steps
