"""Optuna's study: it proposes the trials, and prunes those that are behind."""

import contextlib
import functools
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from relayrl_core import RelayError
from relayrl_sweep.board import Job, Status
from relayrl_sweep.files import STUDY, damaged_study
from relayrl_sweep.job import MARKS, STOP, state_of
from relayrl_sweep.sampler import WithoutRepeats, was_interrupted
from relayrl_sweep.space import Space, Tables, with_values

_RANDOM_TRIALS = 6
_TRIAL_STATES = {"failed": TrialState.FAIL, "pruned": TrialState.PRUNED}


def _check_study(folder: Path) -> None:
    """Finds damage early: SQLite takes an emptied file for a new one, and checks only the pages it reads."""
    file = folder / STUDY
    if file.exists() and (size := file.stat().st_size):
        with contextlib.closing(sqlite3.connect(file)) as database:
            (page,) = database.execute("PRAGMA page_size").fetchone()
            if size % page or database.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
                raise damaged_study(folder)
    elif any(folder.glob("trials/*")):
        raise damaged_study(folder)


class Search:
    def __init__(self, space: Space, tables: Tables, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._tables, self._folder = space, tables, folder
        _check_study(folder)
        # SQLAlchemy would read parts of a path as parts of its URL.
        opener = {"creator": functools.partial(sqlite3.connect, folder / STUDY)}
        self._study = study = optuna.create_study(
            study_name="sweep",
            storage=optuna.storages.RDBStorage("sqlite://", engine_kwargs=opener),
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=MARKS // 3),
            load_if_exists=True,
        )
        seed, choices = (tables["run"]["seed"] + len(study.trials)) % 2**32, space.choices()
        self._finite = None if choices is None else WithoutRepeats(choices, _RANDOM_TRIALS, seed)
        study.sampler = self._finite or optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(interrupted.number, state=TrialState.FAIL)
            study.enqueue_trial(interrupted.params)
            shutil.rmtree(folder / "trials" / str(interrupted.number), ignore_errors=True)

    @property
    def ended(self) -> int:
        """How many trials have a result. One that was interrupted has none, and is tried again."""
        return sum(t.state.is_finished() and not was_interrupted(t) for t in self._study.trials)

    def jobs(self, count: int) -> Iterator[Job]:
        for _ in range(count - self.ended):
            if self._finite is not None and not self._finite.count_untried(self._study):
                print("Every setting in the space has a trial, so no more are started.", file=sys.stderr)
                return
            self._space.draw(trial := self._study.ask())
            values, folder = self._space.values(trial.params), self._folder / "trials" / str(trial.number)
            watch = functools.partial(self._watch, trial, folder, [])
            yield Job(folder, with_values(self._tables, values), values, watch)

    def _watch(
        self, trial: optuna.Trial, folder: Path, reported: list[Any], status: Status, ended: bool
    ) -> None:
        for mark in status.get("marks", [])[len(reported) :]:
            reported.append(mark)
            if mark is not None:
                trial.report(mark, len(reported))
                if not ended and len(reported) < MARKS and trial.should_prune():
                    (folder / STOP).touch()
        if ended and "error" in status:
            trial.set_user_attr("error", status["error"])
        if ended:
            self._study.tell(trial, status.get("score"), _TRIAL_STATES.get(state_of(status)))

    def winner(self) -> dict[str, Any]:
        if not self._study.get_trials(states=[TrialState.COMPLETE]):
            errors = [
                trial.user_attrs["error"] for trial in self._study.trials if "error" in trial.user_attrs
            ]
            raise RelayError(f"Every trial failed. The last said: {errors[-1]}")
        return self._space.values(self._study.best_params)
