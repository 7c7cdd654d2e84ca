"""Scores a run's model every `run.eval_steps`, and keeps the best in best/."""

import contextlib
import functools
import json
import logging
import math
from collections.abc import Mapping
from typing import Any

from relayrl_core import (
    Callback,
    ConfigError,
    InputError,
    Model,
    Opposed,
    Run,
    explain,
    load_models,
    make_backend,
    name_failure,
    open_environment,
    replace_models,
    unless_interrupted,
    write_atomically,
)
from relayrl_core.builtin.evaluation.origin import describe_environment
from relayrl_core.builtin.evaluation.scoring import Evaluation, score, start_playing

_ENVIRONMENT_KEYS = ("env", "eval", "copies", "metrics", "record")
"""The keys of a bundle's origin that say where `relayrl eval` plays it."""
_log = logging.getLogger("relayrl")


class PeriodicEvaluation(Callback):
    """Each evaluation plays the same episodes, in an environment of its own, so training is not disturbed.

    With or without `run.eval_steps`, this callback has each saved model record its environment, for `relayrl eval`.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._best, self._config = run, run.folder.best, run.config.for_evaluation()
        self._every, self._evaluated_step = run.config.run.eval_steps, run.trainer.steps
        self._make = None if run.config.choice("eval.env") else run.make_env
        self._self_play = run.config.context().self_play
        self._best_return: float | None = None
        """None until best/ has been scored here: an earlier score may be from another environment."""
        if self._every and self._config.env is None and run.make_env is None:
            raise ConfigError(
                f"{run.config.label}: run.eval_steps needs an environment. Give env.id, or leave it out."
            )

    @functools.cached_property
    def _environment(self) -> dict[str, Any]:
        return describe_environment(self._run.config)

    @property
    def _settings(self) -> Any:
        """What decides a score, without secrets and as JSON gives it back."""
        run = self._config.run
        described = {key: value for key, value in self._environment.items() if key in ("env", "eval")}
        playing = {"episodes": run.eval_episodes, "seed": run.seed, "self_play": self._self_play}
        return json.loads(json.dumps(described | playing, default=str))

    def origin(self) -> Mapping[str, Any]:
        return self._environment

    def on_begin(self) -> None:
        """Forgets that best/ scored higher than the last model, unless the run is still scored in the same way."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            if self._every and json.loads(self._run.folder.lead.read_bytes())["settings"] == self._settings:
                return
        self._run.folder.lead.unlink(missing_ok=True)

    def on_ready(self) -> None:
        """Finds now, while the training copies are open, what would stop the first evaluation."""
        config = self._config
        try:
            if self._every:
                with contextlib.closing(open_environment(config, self._make)) as env:
                    start_playing(
                        self._run.trainer.models(), make_backend(config.backend), env, config, config.run.seed
                    )
        except Exception as cause:
            raise ConfigError(
                f"{config.label}: run.eval_steps needs an environment of its own beside the training copies, "
                "and that cannot be used. If the simulator can be open only once, leave run.eval_steps out and "
                "use relayrl eval afterwards, or give eval.env.kwargs another port or instance.\n"
                f"{explain(cause) or name_failure(cause)}"
            ) from cause

    def on_steps(self) -> None:
        if self._every and self._run.trainer.steps // self._every > self._evaluated_step // self._every:
            self._evaluate()

    def on_end(self) -> None:
        if self._every and self._run.trainer.finished and self._run.trainer.steps > self._evaluated_step:
            self._evaluate()

    def _evaluate(self) -> None:
        run = self._run
        if run.stopping:
            return
        self._evaluated_step, models = run.trainer.steps, run.saver.described_models()
        if (result := self._play(models)) is None or not self._rank(models, result.mean_return):
            return
        metrics = {"mean_return": result.mean_return, **result.metrics}
        run.reporter.announce(
            {f"eval_{name.removeprefix('mean_')}": value for name, value in metrics.items()}
        )
        if (goal := run.config.eval.stop_at) is not None and result.mean_return >= goal:
            _log.info(
                "The evaluation's return of %g reaches eval.stop_at, so the run ends.", result.mean_return
            )
            run.stop()

    def _play(self, models: Mapping[str, Model]) -> Evaluation | None:
        """Scores the models. Returns None if Ctrl-C or SIGTERM comes."""
        config, seed = self._config, self._config.run.seed

        def play() -> Evaluation:
            with contextlib.closing(open_environment(config, self._make)) as env:
                played = Opposed.by(env, None, None, seed) if self._self_play else env
                return score(
                    models, make_backend(config.backend), played, config, config.run.eval_episodes, seed
                )

        return unless_interrupted(play)

    def _rank(self, models: Mapping[str, Model], earned: float) -> bool:
        """Saves the models in best/, unless the ones in best/ score higher. Returns false if interrupted."""
        if self._best_return is None or not self._best.exists():
            self._best_return = self._score_best_again(earned)
        if self._best_return is None:
            return False
        if earned >= self._best_return:
            self._keep(models, earned)
            self._best_return = earned
        # Self-play is scored against a random opponent, which does not rank two strong players.
        elif self._best.exists() and not self._self_play:
            lead = {"best_return": self._best_return, "latest_return": earned, "settings": self._settings}
            write_atomically(self._run.folder.lead, json.dumps(lead).encode())
        return True

    def _score_best_again(self, to_beat: float) -> float | None:
        """Scores the models in best/ anew. If they beat `to_beat`, their origin gets the new score and environment."""
        if not self._best.exists():
            return -math.inf
        try:
            result = self._play(models := load_models(self._best, self._config.backend, trust=False))
        except InputError as cause:
            _log.warning("The best model so far cannot be read or played, and is replaced. %s", cause)
            return -math.inf
        if result is not None and result.mean_return > to_beat:
            self._keep(models, result.mean_return)
        return None if result is None else result.mean_return

    def _keep(self, models: Mapping[str, Model], earned: float) -> None:
        def scored(model: Model) -> Model:
            kept = {key: value for key, value in model.origin.items() if key not in _ENVIRONMENT_KEYS}
            return model.with_origin(kept | self._environment | {"eval_return": earned})

        replace_models({name: scored(model) for name, model in models.items()}, self._best)
