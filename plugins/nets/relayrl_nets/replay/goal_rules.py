"""What a step would have earned with another goal, and whether it would have ended, held to the real steps."""

import logging
from typing import Any

import numpy as np

from relayrl_core import ConfigError, Layout
from relayrl_nets.arrays import Array, Flags
from relayrl_nets.replay.goal_methods import GoalMethod, Goals

_EPISODES_PER_STRAY = 100
_MOST_SPARSE_VALUES = 8
_ENDS_BEYOND_CHANCE = 8
_log = logging.getLogger("relayrl")


class GoalRules:
    """Ends come from `compute_terminated`, and from what the real steps that reached their goals did.

    A step has reached its goal if it earns as much as one that meets the goal exactly.
    """

    def __init__(self, env: Any, layout: Layout) -> None:
        if not env.has_wrapper_attr("compute_reward"):
            raise ConfigError(
                "algorithm.her needs the environment's method compute_reward(achieved_goal, desired_goal, info). "
                "Add it, or remove the table."
            )
        self._reward = GoalMethod("compute_reward", env.get_wrapper_attr("compute_reward"), layout)
        self._terminated = (
            GoalMethod("compute_terminated", env.get_wrapper_attr("compute_terminated"), layout)
            if env.has_wrapper_attr("compute_terminated")
            else None
        )
        self._credit = 0
        """Episodes that agreed with the methods, since the last that did not."""
        self._real_values: set[float] = set()
        self._values: set[float] = set()
        """Some of the rewards, real or not: enough to tell a sparse reward from a dense one."""
        self._ended_at_goal = self._went_on_at_goal = False
        self._best_going_on = -np.inf
        self._top_ends: Array = np.empty(0)
        """The rewards of unexplained ends that earned no less than any step after which an episode went on."""

    def check(self, goals: Goals, later: Goals, rewards: Array, terminated: Flags) -> bool:
        """Whether the methods explain a real episode. Raises `ConfigError` unless it is a rare stray that they do not.

        `later` has the wanted goals as they were after each step, for an environment that moves them.
        """
        if (fault := self._contradiction(goals, later, rewards, terminated)) is None:
            self._credit += 1
            self._note_ends(goals, rewards, terminated)
            return True
        # One client's lost reward must not stop a server, once the methods have long been right.
        if self._credit < _EPISODES_PER_STRAY or len(self._real_values) < 2:
            raise ConfigError(
                f"algorithm.her would learn from false steps: {fault} Or start a new run without her."
            )
        _log.warning("algorithm.her leaves an episode out: %s", fault)
        self._credit = 0
        return False

    def outcomes(self, goals: Goals, real: Goals, terminated: Flags) -> tuple[Array, Flags, Flags]:
        """For steps whose `real` goals are replaced: their rewards, their ends, and whether those can be known."""
        rewards = self._reward(goals)
        _add_some(self._values, rewards)
        ends, known = self._ends(goals, rewards), np.ones(len(goals), bool)
        if (last := terminated & ~ends).any():
            # An end that the real goal caused goes with that goal. Any other, such as a fall, stays.
            earned = self._reward(real[last])
            ends[last] = ~self._ends(real[last], earned)
            # Where a goal ends the episode only at times, an end at the goal may have either cause.
            known[last] = ~(ends[last] & self._reached(real[last], earned))
        return rewards, ends, known

    def _contradiction(self, goals: Goals, later: Goals, rewards: Array, terminated: Flags) -> str | None:
        if not (fits := self._reward.explains(goals, rewards)).all():
            fits |= self._reward.explains(later, rewards)
        if not fits.all():
            first = np.flatnonzero(~fits)[:1]
            return (
                f"a step earned {rewards[first][0]:.6g}, but compute_reward gives "
                f"{self._reward(goals[first])[0]:.6g} for its goals. Remove what changes goals or rewards (a "
                "wrapper, or algorithm.clip_rewards), or give the outermost wrapper a compute_reward that gives "
                "the real reward from the goals that it shows."
            )
        if (self._says_ended(goals) & ~terminated).any():
            assert self._terminated is not None
            never = np.zeros(len(goals))
            goes_on = self._terminated.explains(goals, never) | self._terminated.explains(later, never)
            if not (goes_on | terminated).all():
                return (
                    "an episode went on, though compute_terminated says that it ended. Remove the wrapper that "
                    "changes goals or ends, or give the outermost wrapper its own compute_terminated."
                )
        return None

    def _note_ends(self, goals: Goals, rewards: Array, terminated: Flags) -> None:
        _add_some(self._real_values, rewards)
        _add_some(self._values, rewards)
        reached = self._reached(goals, self._reward(goals))
        self._ended_at_goal |= bool((reached & terminated).any())
        self._went_on_at_goal |= bool((reached & ~terminated).any())
        if self._terminated is not None:
            return
        self._best_going_on = rewards[~terminated].max(initial=self._best_going_on)
        ends = np.append(self._top_ends, rewards[terminated & ~reached])
        if len(self._values) == 1:  # A reward that never varies does not show where the goal is.
            ends = np.append(ends, rewards[terminated & reached])
        elif len(self._values) <= _MOST_SPARSE_VALUES:
            ends = ends[ends > self._best_going_on]
        self._top_ends = ends[ends >= self._best_going_on]
        if len(self._top_ends) >= _ENDS_BEYOND_CHANCE:
            raise ConfigError(
                "algorithm.her cannot tell which goals would have ended an episode: episodes end, but the reward "
                "does not show how near the goal. Give the environment the method "
                "compute_terminated(achieved_goal, desired_goal, info)."
            )

    def _reached(self, goals: Goals, rewards: Array) -> Flags:
        return np.asarray(rewards >= self._reward(goals.met()))

    def _says_ended(self, goals: Goals) -> Flags:
        if self._terminated is not None:
            try:
                return np.asarray(self._terminated(goals) != 0)
            except ConfigError as cause:
                # Gymnasium's GoalEnv declares the method, and many environments leave it unwritten.
                if not isinstance(cause.__cause__, NotImplementedError):
                    raise
                self._terminated = None
        return np.zeros(len(goals), bool)

    def _ends(self, goals: Goals, rewards: Array) -> Flags:
        """Whether each step's goal ends its episode."""
        said = self._says_ended(goals)
        # Until a real step has reached a sparse goal, an end is the safe guess: it cannot inflate a value.
        presumed = self._terminated is None and len(self._values) <= _MOST_SPARSE_VALUES
        if self._went_on_at_goal or not (self._ended_at_goal or presumed):
            return said
        return said | self._reached(goals, rewards)


def _add_some(values: set[float], more: Array) -> None:
    if len(values) <= _MOST_SPARSE_VALUES:
        values.update(np.unique(more).tolist())
