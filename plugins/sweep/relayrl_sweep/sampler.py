"""Proposes trials in a finite space. All trials have one seed, so a repeated setting would teach nothing."""

import collections
import math
import random
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState


def was_interrupted(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.FAIL and "error" not in trial.user_attrs


class WithoutRepeats(optuna.samplers.TPESampler):
    """Takes Optuna's choice for each key in turn, unless every setting that it leads to has been tried."""

    def __init__(self, choices: Mapping[str, range], n_startup_trials: int, seed: int) -> None:
        super().__init__(n_startup_trials=n_startup_trials, seed=seed)
        self._choices, self._random = choices, random.Random(seed)

    def count_untried(self, study: optuna.Study) -> int:
        return math.prod(map(len, self._choices.values())) - len(self._tried(study, {}))

    def _tried(self, study: optuna.Study, chosen: Mapping[str, int]) -> set[tuple[int, ...]]:
        """The settings, of running trials too, that agree with `chosen`."""
        return {
            tuple(trial.params[key] for key in self._choices)
            for trial in study.get_trials(deepcopy=False)
            if not was_interrupted(trial)
            and trial.params.keys() == self._choices.keys()
            and chosen.items() <= trial.params.items()
        }

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return {}  # Keys that are drawn together would not pass through `sample_independent`.

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        values, position = self._choices[param_name], list(self._choices).index(param_name)
        later = (each for key, each in self._choices.items() if key != param_name and key not in trial.params)
        settings_per_value = math.prod(map(len, later))
        tried = collections.Counter(setting[position] for setting in self._tried(study, trial.params))
        value = super().sample_independent(study, trial, param_name, param_distribution)
        if tried[value] < settings_per_value:
            return value
        # A range may be vast, so look only nearby: at most len(tried) of its values are used up.
        near = range(max(values.start, value - len(tried)), min(values.stop, value + len(tried) + 1))
        return self._random.choice([each for each in near if tried[each] < settings_per_value] or [value])
