"""Scores a run's model from time to time, and keeps the best."""

import contextlib
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path

from relayrl_core.acting.loading import make_backend, with_origin
from relayrl_core.acting.opponents import Opponent
from relayrl_core.acting.scoring import Evaluation, score, start_playing
from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_environment
from relayrl_core.errors import ConfigError, ModelError
from relayrl_core.model.bundle import find_bundles, read_bundle
from relayrl_core.model.model import Model
from relayrl_core.processes.signals import unless_interrupted
from relayrl_core.tracebacks import explain, name_failure
from relayrl_core.training.folder import replace_models


class PeriodicEvaluator:
    """It plays the same episodes each time, in an environment of its own, so training is not disturbed."""

    def __init__(self, config: Config, make: Callable[[], Env] | None) -> None:
        config = config.for_evaluation()
        if config.env is None and make is None:
            raise ConfigError(
                f"{config.label}: run.eval_steps needs an environment. Give env.id, or leave it out."
            )
        self._config, self._make = config, None if config.eval_env else make

    def try_opening(self, models: Mapping[str, Model]) -> None:
        """Finds now what would stop the first evaluation. Call it while the training copies are open."""
        config = self._config
        try:
            with contextlib.closing(open_environment(config, self._make)) as env:
                start_playing(models, make_backend(config.agent.backend), env, config, config.run.seed)
        except Exception as cause:
            raise ConfigError(
                f"{config.label}: run.eval_steps needs an environment of its own beside the training copies, "
                "and that cannot be used. If the simulator can be open only once, leave run.eval_steps out and "
                "use relayrl eval afterwards, or give eval.env.kwargs another port or instance.\n"
                f"{explain(cause) or name_failure(cause)}"
            ) from cause

    def evaluate(self, models: Mapping[str, Model], best: Path) -> Evaluation | None:
        """Saves them in `best`, unless those there scored higher. None if Ctrl-C or SIGTERM has come."""
        config, backend = self._config, make_backend(self._config.agent.backend)

        def play() -> Evaluation:
            with contextlib.closing(open_environment(config, self._make)) as env:
                opponent = Opponent(env.task, None, backend) if config.self_play else None
                return score(
                    models, backend, env, config, config.run.eval_episodes, config.run.seed, opponent
                )

        if (result := unless_interrupted(play)) is None:
            return None
        if result.mean_return >= _recorded_return(best):
            origin = {"eval_return": result.mean_return}
            replace_models({name: with_origin(model, origin) for name, model in models.items()}, best)
        return result


def _recorded_return(best: Path) -> float:
    try:
        metadata = read_bundle(next(iter(find_bundles(best).values())))[2] if best.exists() else None
    except ModelError as cause:
        logging.getLogger("relayrl").warning(
            "The best model so far cannot be read, and is replaced. %s", cause
        )
        metadata = None
    origin = metadata.meaning.origin if metadata and metadata.meaning else {}
    return float(origin.get("eval_return", -math.inf))
