"""Keeps a game's own score, beneath wrappers that may clip its rewards or end an episode at a lost life."""

from typing import Any

import gymnasium

from relayrl_core import one_number
from relayrl_core.builtin.gymnasium.layers import layers

# The modules whose `step` passes rewards on as they are, and ends an episode only with its game.
_PASSING = tuple(
    f"gymnasium.wrappers.{name}"
    for name in ("common", "rendering", "stateful_observation", "stateful_action", "transform_observation")
)
_PASSING_STEPS = (gymnasium.Wrapper.step, gymnasium.ObservationWrapper.step, gymnasium.ActionWrapper.step)


def may_change_score(env: gymnasium.Env[Any, Any]) -> bool:
    steps = (type(layer).step for layer in layers(env) if isinstance(layer, gymnasium.Wrapper))
    return any(step not in _PASSING_STEPS and step.__module__ not in _PASSING for step in steps)


class GameScore:
    """A game lasts until the innermost environment is reset.

    This class replaces that environment's `step` and `reset`, since one more wrapper would hide its attributes.
    Where a wrapper would start a new game at a lost life, the game goes on instead, to reach a final score.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        game: Any = env.unwrapped
        self._step, self._reset = game.step, game.reset
        game.step, game.reset = self.step, self.reset
        self._score, self._lives = 0.0, 0
        self._ends_at_life = any(vars(layer).get("terminal_on_life_loss") for layer in layers(env))
        self._next_life: tuple[Any, Any] | None = None
        """The observation and info of the last step, if that step lost a life and other lives are left."""
        self.finished: float | None = None
        """The score of the first game that has ended since this was set to None. A wrapper may reset twice."""

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = self._step(*args, **kwargs)
        self._score += one_number(result[1]) or 0.0
        if self._ends_at_life:
            observation, _, terminated, truncated, info = result
            before, self._lives = self._lives, info.get("lives", 0)
            goes_on = 0 < self._lives < before and not (terminated or truncated)
            self._next_life = (observation, info) if goes_on else None
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        start, self._next_life = self._next_life, None
        if start is not None and kwargs.get("seed") is None:
            return start
        self.finish()
        return self._reset(*args, **kwargs)

    def finish(self) -> None:
        self._next_life, self._lives = None, 0
        self.finished, self._score = self._score if self.finished is None else self.finished, 0.0
