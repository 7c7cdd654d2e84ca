"""A feed that brings no steps: the learner reads `[data]` itself."""

import contextlib
from collections.abc import Callable

from relayrl_core import Config, ConfigError, MakeEnv, Run, Task, find_task, open_environment
from relayrl_core.builtin.recorded.formats import read_trajectories


class DataFeed:
    def __init__(self, config: Config, make: MakeEnv | None) -> None:
        self.task = _find_task(config, make)

    def feed(self, run: Run, stopped: Callable[[], bool]) -> None:
        run.ready()
        while not (run.trainer.finished or stopped()):
            run.add(None)

    def close(self) -> None:
        """Nothing is open."""


def _find_task(config: Config, make: MakeEnv | None) -> Task:
    """The task of the environment or of `[spaces]`, or else the one that the files give."""
    assert config.data.path is not None
    if make is not None:
        with contextlib.closing(open_environment(config.with_one_copy(), make)) as env:
            return env.task
    if (task := find_task(config)) is not None:
        return task
    if (first := next(read_trajectories(config.data.path, config.data.columns), None)) is None:
        raise ConfigError(
            f"{config.label}: data.path: {config.data.path} is empty. Record some episodes there."
        )
    if first.spaces is None:
        raise ConfigError(
            f"{config.label}: {config.data.path} does not give its spaces. Add env.id or [spaces]."
        )
    return Task.of_one(first.spaces)
