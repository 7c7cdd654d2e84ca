"""Records one agent in many copies of an environment, and makes batches of the record."""

import logging
import os
import uuid

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Flags, Floats, Integers, any_true
from relayrl_core.data.batch import Batch, Label
from relayrl_core.data.steps import Step, make_batch
from relayrl_core.model.policy import Policy
from relayrl_core.plugins.environment import Outcome

_log = logging.getLogger("relayrl")


def _ends_of_runs(values: Integers) -> Flags:
    """True at the last of each run of equal values."""
    ends = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=ends[:-1])
    return ends


def _join_flags(parts: list[Flags]) -> Flags:
    """As `np.concatenate`, which is slow for many small parts."""
    return np.frombuffer(b"".join(map(np.ndarray.tobytes, parts)), bool)


class Recorder:
    """Keeps each step as it came, and leaves the arithmetic to `take`, which handles many steps at once."""

    def __init__(self, copies: int, actor_id: str | None, label: Label) -> None:
        self._copies = copies
        self._streams: Array = np.frombuffer(os.urandom(16 * copies), np.uint8).reshape(copies, 16)
        ids = bytearray(uuid.UUID(actor_id).bytes * copies if actor_id else os.urandom(16 * copies))
        self._actors = actors = np.frombuffer(ids, np.uint8).reshape(copies, 16)
        if not actor_id:  # These bits say that a UUID is a random one (RFC 9562).
            actors[:, 6], actors[:, 8] = actors[:, 6] & 0x0F | 0x40, actors[:, 8] & 0x3F | 0x80
        self._episodes = np.zeros(copies, np.int64)
        self._positions = np.zeros(copies, np.int64)
        self._everyone, self._ones = np.ones(copies, bool), np.ones(copies, np.int64)
        self._labels, self._warned = np.full(copies, label, object), False
        self._steps: list[tuple[Flags | None, Step, Outcome]] = []
        self.clear = self._steps.clear
        self.record = self._steps.append
        """Takes one tuple: the active copies, the step and its outcome."""
        self._moves: list[tuple[Flags, Step]] = []
        """The moves of a turn-based game that still await their outcome, each with the copies in which it waits."""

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
        if len(self._steps) == 1 and (batch := self._take_lone_step(policy, log_probs)) is not None:
            return batch
        actives, steps, outcomes = zip(*self._steps, strict=True)
        self._steps.clear()
        copies, everyone = self._copies, self._everyone
        # The time step at which each entry ends. An entry for a stretch of quiet steps spans several time steps.
        ends = np.cumsum([len(outcome.rewards) for outcome in outcomes]) // copies - 1
        active = np.ones((ends[-1] + 1, copies), bool)
        for when, flags in zip(ends.tolist(), actives, strict=True):
            if flags is not None:
                active[when] = flags
        # Steps came in order of time, and a batch has them in order of copy.
        copy, time = np.nonzero(active.T)
        earned = np.concatenate([outcome.rewards for outcome in outcomes])
        rewards = self._credit(earned.reshape(active.shape), active, copy, time)
        if not len(copy):
            return None
        rows = time * copies + copy
        terminated = _join_flags([outcome.terminated for outcome in outcomes]).take(rows)
        truncated = _join_flags([outcome.truncated for outcome in outcomes]).take(rows)
        ended = terminated | truncated
        (last,) = (ended | _ends_of_runs(copy)).nonzero()
        lengths = last - np.concatenate(([-1], last[:-1]))
        (times,) = np.bincount(time[last]).nonzero()
        place = times.searchsorted(time[last])
        finals = [outcomes[entry] for entry in ends.searchsorted(times)]
        observed = np.array([everyone if final.observed is None else final.observed for final in finals])
        episodes, first_steps = self._advance(copy[last], lengths, ended[last])
        return make_batch(
            policy.spaces,
            steps,
            [final.reached for final in finals],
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

    def _take_lone_step(self, policy: Policy, log_probs: bool) -> Batch | None:
        """A shortcut for a single step that ends no episode, as an off-policy learner often asks for.

        The batch then shares the step's own arrays. Returns None for any other step.
        """
        active, step, outcome = self._steps[0]
        if len(outcome.rewards) != self._copies:
            return None
        reached = outcome.reached
        usual = (
            active is None
            and outcome.following is reached
            and outcome.observed is None
            and step.carries is None
        )
        if (
            not usual
            or (step.masks is None) != (reached.masks is None)
            or any_true(outcome.terminated)
            or any_true(outcome.truncated)
        ):
            return None
        self._steps.clear()
        first_steps, self._positions = self._positions, self._positions + self._ones
        drawn = step.log_probs() if log_probs else None
        return Batch(
            spaces=policy.spaces,
            observations=step.observations,
            masks=step.masks,
            states=step.states,
            actions=step.actions,
            samples=None if drawn is None else np.asarray(step.samples, np.float32),
            log_probs=drawn,
            rewards=outcome.rewards,
            versions=np.array([step.version] * self._copies, np.int64),
            model_ids=np.array([step.chooser.model_id] * self._copies, np.int64),
            lengths=self._ones,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            observed=self._everyone,
            final_observations=reached.observations,
            final_masks=reached.masks,
            final_states=reached.states,
            actor_ids=self._actors,
            stream_ids=self._streams,
            episodes=self._episodes,
            first_steps=first_steps,
            labels=self._labels,
        )

    def _credit(self, earned: Floats, active: Flags, copy: Integers, time: Integers) -> Floats:
        """A reward per step, from [time, copies]. A reward for an agent that has left goes to its last step."""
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
        newest, self._episodes = _ends_of_runs(copy), self._episodes.copy()  # A batch may share the array.
        self._episodes[copy[newest]] = (episodes + ended)[newest]
        self._positions[copy[newest]] = np.where(ended, 0, first_steps + lengths)[newest]
        return episodes, first_steps
