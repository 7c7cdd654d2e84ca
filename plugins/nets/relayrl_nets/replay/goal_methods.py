"""Calls a goal environment's `compute_reward` or `compute_terminated`, in whichever form it takes its goals."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from relayrl_core import Columns, ConfigError, Layout
from relayrl_nets.arrays import Array, Flags

_ROWS_TO_TRUST = 256
_ROUNDING = 1e-6
"""A few steps of a float32, in which goals are often shown though the environment works in float64."""


@attrs.frozen
class Goals:
    """For each of some steps, the goal that it reached and the one that was wanted, by the observation's paths."""

    reached: Columns
    wanted: Columns

    def __len__(self) -> int:
        return len(next(iter(self.reached.values())))

    def __getitem__(self, rows: Any) -> "Goals":
        return Goals(*({path: c[rows] for path, c in side.items()} for side in (self.reached, self.wanted)))

    def met(self) -> "Goals":
        """As if each step had reached just what was wanted."""
        return Goals(dict(zip(self.reached, self.wanted.values(), strict=True)), self.wanted)

    def nudged(self, direction: int) -> "Goals":
        """With what was reached a rounding error further from what was wanted, or for -1 nearer to it."""
        moved = dict(self.reached)
        for (path, reached), wanted in zip(self.reached.items(), self.wanted.values(), strict=True):
            if reached.dtype.kind == "f":
                error = _ROUNDING * (np.abs(reached) + np.abs(wanted))
                moved[path] = reached + direction * np.sign(reached - wanted) * error
        return Goals(moved, self.wanted)


class GoalMethod:
    """Gymnasium asks for a method that takes both a single goal and rows of goals, but many take only one form.

    One that is written for a single goal can give wrong numbers for rows, and no error. So it gets one goal
    at a time, until many rows at once have been seen to give the same answers.
    """

    def __init__(self, name: str, method: Callable[..., Any], layout: Layout) -> None:
        self._name, self._method, self._layout = name, method, layout
        self._forms = [self._as_single, self._as_rows]
        """The ways to pass one goal. The one that worked last is first."""
        self._takes_rows: bool | None = None
        self._rows_agreed = 0

    def __call__(self, goals: Goals) -> Array:
        """A number for each step."""
        if self._takes_rows:
            return self._as_rows(goals)
        answers = self._one_by_one(goals)
        if self._takes_rows is None and len(np.unique(answers)) > 1:
            self._try_rows(goals, answers)
        return answers

    def explains(self, goals: Goals, real: Array) -> Flags:
        """For each step, whether the method gives what really came, up to rounding."""
        fits = np.isclose(self(goals), real, rtol=1e-4, atol=0)
        if not fits.all():
            doubted, came = goals[~fits], real[~fits]
            near = [self(doubted.nudged(direction)) for direction in (-1, 0, 1)]
            slack = 1e-4 * np.abs(came) + 1e-7
            fits[~fits] = (np.min(near, 0) - slack <= came) & (came <= np.max(near, 0) + slack)
        return fits

    def _one_by_one(self, goals: Goals) -> Array:
        causes = []
        for form in list(self._forms):
            try:
                return np.concatenate([form(goals[row : row + 1]) for row in range(len(goals))])
            except Exception as cause:  # The method is the user's, and may raise anything.
                causes.append(cause)
                self._forms.reverse()
        if missing := next((cause for cause in causes if isinstance(cause, KeyError)), None):
            raise ConfigError(
                f"{self._name} wants info[{missing}], but no info is stored. Use the goals alone."
            ) from missing
        raise ConfigError(
            f"algorithm.her: {self._name}(achieved_goal, desired_goal, info) fails for a single goal and for rows "
            f"of goals ({causes[0]!r:.200}). Make it give one number for each goal, from the goals alone."
        ) from causes[0]

    def _try_rows(self, goals: Goals, answers: Array) -> None:
        try:
            agrees = np.allclose(self._as_rows(goals), answers)
        except Exception:  # A method for a single goal may fail in any way.
            agrees = False
        self._rows_agreed += len(goals)
        if not agrees or self._rows_agreed >= _ROWS_TO_TRUST:
            self._takes_rows = agrees

    def _as_single(self, goals: Goals) -> Array:
        return self._ask(goals[0], {}, 1)

    def _as_rows(self, goals: Goals) -> Array:
        return self._ask(goals, np.array([{}] * len(goals)), len(goals))

    def _ask(self, goals: Goals, info: Any, rows: int) -> Array:
        # Copies, since the method may work in place.
        parts = {path: column.copy() for path, column in (goals.reached | goals.wanted).items()}
        nested = self._layout.nest(dict.fromkeys(self._layout.leaves) | parts)
        answers = np.asarray(self._method(nested["achieved_goal"], nested["desired_goal"], info), np.float32)
        if not np.isfinite(answers).all():
            raise ValueError("it gives None, NaN or an infinity")
        return answers.reshape(rows)
