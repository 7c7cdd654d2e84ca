"""Scores a policy as it trains, in the same way for every side, and keeps that time off the side's clock."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from benchmarks.defaults.suite import Task

Act = Callable[[Sequence[Any]], Sequence[Any]]
"""From several observations to the best action for each."""
_FIRST_SEED = 1000


def mean_return(env_id: str, act: Act, episodes: int) -> float:
    """The episodes are played side by side, so that a peer's slow `predict` is called once a step."""
    envs = [gymnasium.make(env_id) for _ in range(episodes)]
    playing = {n: env.reset(seed=_FIRST_SEED + n)[0] for n, env in enumerate(envs)}
    returns = [0.0] * episodes
    while playing:
        for n, action in zip(list(playing), act(list(playing.values())), strict=True):
            playing[n], reward, terminated, truncated, _ = envs[n].step(action)
            returns[n] += float(reward)
            if terminated or truncated:
                del playing[n]
    for env in envs:
        env.close()
    return statistics.fmean(returns)


class Referee:
    """Notes when a run first reaches each of `goals`, and says when the run is to stop."""

    def __init__(self, task: Task, goals: Mapping[str, float], stop_early: bool, cap: float | None) -> None:
        self._task, self._goals, self._stop_early, self._cap = task, goals, stop_early, cap
        self.every = task.steps // 10
        """Steps between evaluations."""
        self.reached: dict[str, dict[str, float]] = {}
        self._steps = self._looks = 0
        self._off_clock = 0.0
        self._stopped: str | None = None

    @property
    def seconds(self) -> float:
        """Processor time since the process began, imports and compiling included."""
        return time.process_time() - self._off_clock

    def go_on(self, steps: int, policy: Callable[[], Act]) -> bool:
        """Call it between updates. It asks for the `policy` only when an evaluation is due."""
        self._steps = steps
        if steps // self.every > self._looks and self.reached.keys() != self._goals.keys():
            self._looks = steps // self.every
            self._evaluate(policy, screen=True)
        if self._stop_early and self.reached.keys() == self._goals.keys():
            self._stopped = "reached"
        elif self._cap is not None and self.seconds >= self._cap:
            self._stopped = "capped"
        return self._stopped is None

    def _evaluate(self, policy: Callable[[], Act], screen: bool) -> float:
        """With `screen`, a few episodes show first whether the full number is worth playing."""
        task, seconds, act = self._task, self.seconds, policy()
        pending = {name: goal for name, goal in self._goals.items() if name not in self.reached}
        score = mean_return(task.env, act, max(task.episodes // 10, 2) if screen else task.episodes)
        if screen and any(score >= goal - 0.2 * abs(goal) for goal in pending.values()):
            score, screen = mean_return(task.env, act, task.episodes), False
        if not screen:
            now = {"steps": self._steps, "seconds": seconds}
            self.reached |= {name: now for name, goal in pending.items() if score >= goal}
        self._off_clock = time.process_time() - seconds
        return score

    def result(self, steps: int, policy: Callable[[], Act]) -> dict[str, Any]:
        """Scores the last model. `stopped` says why, if the run did not take all its steps."""
        self._steps = steps
        score = self._evaluate(policy, screen=False)
        return {
            "score": score,
            "steps": steps,
            "seconds": self.seconds,
            "reached": self.reached,
            "stopped": self._stopped,
        }
