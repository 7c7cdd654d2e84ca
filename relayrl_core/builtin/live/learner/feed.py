"""The feed for a config with `[collectors]`: other processes step the environments."""

import contextlib
from collections.abc import Callable

from relayrl_core import (
    LOCAL_WIRE,
    Config,
    ConfigError,
    MakeEnv,
    Run,
    Schedules,
    give_cautions,
    make_backend,
    open_environment,
    write_job,
)
from relayrl_core.builtin.live.learner.service import TrainingService
from relayrl_core.builtin.live.tables import CollectorsConfig


class CollectorsFeed:
    """This process opens one copy of the environment, to learn the task, and closes it before the collectors start."""

    def __init__(self, config: Config, make: MakeEnv | None) -> None:
        if make is not None:
            raise ConfigError(
                'A function cannot be sent to [collectors]. Name the environment as env.id = "file.py:Class".'
            )
        self._job = write_job(config, ("run", "env", "agent", "self_play"))
        make_backend(config.backend)  # A missing backend is reported now, and not by each collector.
        self._env, self._opened = open_environment(config.with_one_copy()), contextlib.ExitStack()
        self._opened.callback(self._env.close)
        self.task, self.close = self._env.task, self._opened.close

    def feed(self, run: Run, stopped: Callable[[], bool]) -> None:
        config = run.config
        give_cautions(self._env)
        Schedules(self._env, config.copies, run.trainer.progress)
        run.ready()
        self.close()
        if run.trainer.finished:
            return
        # The launcher carries the frames itself, so neither [transport] nor [[codecs]] applies.
        launcher = config.choices["collectors"][0].build(config.context())
        with contextlib.closing(launcher.launch(self._job, config[CollectorsConfig].count)) as endpoint:
            service = TrainingService(run, endpoint, LOCAL_WIRE, live=False)
            service.serve(lambda: run.trainer.finished or stopped(), bool)
