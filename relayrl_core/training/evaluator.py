"""Scores a run's model from time to time, and keeps the best."""

import contextlib
import json
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relayrl_core.acting.loading import load_models, make_backend, refuse_script, with_origin
from relayrl_core.acting.opponents import Opponent
from relayrl_core.acting.origin import describe_environment
from relayrl_core.acting.scoring import Evaluation, score, start_playing
from relayrl_core.config.config import Config
from relayrl_core.environments.copies import Env
from relayrl_core.environments.opening import open_environment
from relayrl_core.errors import ConfigError, InputError, ModelError
from relayrl_core.model.best import Lead
from relayrl_core.model.model import Model, origin_of, replace_origin
from relayrl_core.processes.signals import unless_interrupted
from relayrl_core.tracebacks import explain, name_failure
from relayrl_core.training.folder import replace_models

_ENVIRONMENT_KEYS = ("env", "eval", "copies", "metrics", "record")
"""Those of a bundle's origin that say where `relayrl eval` plays it."""


class PeriodicEvaluator:
    """It plays the same episodes each time, in an environment of its own, so training is not disturbed."""

    def __init__(self, config: Config, make: Callable[[], Env] | None) -> None:
        self._run_config, config = config, config.for_evaluation()
        if config.env is None and make is None:
            raise ConfigError(
                f"{config.label}: run.eval_steps needs an environment. Give env.id, or leave it out."
            )
        self._config, self._make = config, None if config.eval_env else make
        self._best_return: float | None = None
        """None until this evaluator has scored `best/`: an earlier score may be from another environment."""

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
        """Saves them in `best`, unless those there score higher. None if Ctrl-C or SIGTERM has come."""
        if (result := self._play(models)) is None:
            return None
        if self._best_return is None or not best.exists():
            self._best_return = self._score_again(best, result.mean_return)
        if self._best_return is None:
            return None
        if result.mean_return >= self._best_return:
            self._keep(models, result.mean_return, best)
            self._best_return = result.mean_return
        # Self-play is scored against a random opponent, which does not rank two strong players.
        elif best.exists() and not self._config.self_play:
            Lead(self._best_return, result.mean_return, _settings(self._run_config)).write(best)
        return result

    def _play(self, models: Mapping[str, Model]) -> Evaluation | None:
        config, backend = self._config, make_backend(self._config.agent.backend)

        def play() -> Evaluation:
            with contextlib.closing(open_environment(config, self._make)) as env:
                opponent = Opponent(env.task, None, backend) if config.self_play else None
                return score(
                    models, backend, env, config, config.run.eval_episodes, config.run.seed, opponent
                )

        return unless_interrupted(play)

    def _score_again(self, best: Path, to_beat: float) -> float | None:
        """What the models in `best` earn now. If they are to stay, they record that, and where."""
        if not best.exists():
            return -math.inf
        try:
            refuse_script(best)
            result = self._play(models := load_models(best, self._config.agent.backend))
        except InputError as cause:
            logging.getLogger("relayrl").warning(
                "The best model so far cannot be read or played, and is replaced. %s", cause
            )
            return -math.inf
        if result is not None and result.mean_return > to_beat:
            present = describe_environment(self._run_config)
            self._keep({name: _moved(m, present) for name, m in models.items()}, result.mean_return, best)
        return None if result is None else result.mean_return

    @staticmethod
    def _keep(models: Mapping[str, Model], earned: float, best: Path) -> None:
        replace_models({name: with_origin(m, {"eval_return": earned}) for name, m in models.items()}, best)


def drop_stale_lead(config: Config, best: Path) -> None:
    """As a run begins: `best` is known to be ahead only if the run goes on being scored in the same way."""
    with contextlib.suppress(ModelError):
        lead = Lead.read(best)
        if lead is None or (config.run.eval_steps and lead.settings == _settings(config)):
            return
    Lead.remove(best)


def _settings(config: Config) -> Any:
    """What decides a score, without secrets and as JSON gives it back."""
    described = {key: value for key, value in describe_environment(config).items() if key in ("env", "eval")}
    playing = {
        "episodes": config.run.eval_episodes,
        "seed": config.run.seed,
        "self_play": bool(config.self_play),
    }
    return json.loads(json.dumps(described | playing, default=str))


def _moved(model: Model, environment: Mapping[str, Any]) -> Model:
    """With `environment` in place of the one that it records."""
    kept = {key: value for key, value in origin_of(model).items() if key not in _ENVIRONMENT_KEYS}
    return replace_origin(model, kept | dict(environment))
