"""Scores a run's model from time to time, and keeps the best."""

import contextlib
from collections.abc import Callable, Mapping

import attrs

from relayrl_core.acting.evaluation import score
from relayrl_core.acting.loading import make_backend, with_origin
from relayrl_core.config.config import Config
from relayrl_core.config.tables import CopiesConfig
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_environment
from relayrl_core.errors import ConfigError
from relayrl_core.model.bundle import find_bundles, read_bundle
from relayrl_core.model.model import Model
from relayrl_core.training.folder import RunFolder, save_models


class PeriodicEvaluator:
    """It plays the same episodes each time, in an environment of its own, so training is not disturbed."""

    def __init__(self, config: Config, folder: RunFolder, make: Callable[[], Env] | None) -> None:
        if config.env is None and make is None:
            raise ConfigError(
                f"{config.label}: run.eval_steps needs an environment. Give env.id, or leave it out."
            )
        self._config, self._folder, self._make = attrs.evolve(config, copies=CopiesConfig()), folder, make
        self._best = -float("inf")
        if folder.best.exists():
            metadata = read_bundle(next(iter(find_bundles(folder.best).values())))[2]
            if metadata and metadata.meaning:
                self._best = metadata.meaning.origin.get("eval_return", self._best)

    def evaluate(self, models: Mapping[str, Model]) -> float:
        run, backend = self._config.run, make_backend(self._config.agent.backend)
        with contextlib.closing(open_environment(self._config, self._make)) as env:
            earned = score(models, backend, env, run.eval_episodes, run.seed).mean_return
        if earned >= self._best:
            self._best = earned
            save_models(
                {name: with_origin(m, {"eval_return": earned}) for name, m in models.items()},
                self._folder.best,
            )
        return earned
