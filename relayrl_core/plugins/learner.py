"""What an algorithm plugin builds."""

from collections.abc import Mapping
from typing import Any, Protocol

import attrs

import relayrl_core as core
from relayrl_core.data.arrays import Array
from relayrl_core.data.batch import Batch


@attrs.frozen(eq=False)
class State:
    """All that a learner needs to carry on. A checkpoint stores the arrays as safetensors, the values as JSON."""

    arrays: Mapping[str, Array]
    values: Mapping[str, Any] = attrs.field(factory=dict)


class Learner(Protocol):
    """Turns batches into models. It knows nothing of environments, sockets, files or version numbers.

    A learner with `uses_log_probs = False` may get batches without `samples` and `log_probs`, which saves time.

    An off-policy learner may have `learn_ahead(unseen, progress)`, for speed. `learn` has yet to get the last `unseen`
    steps. The method makes the update that is due and returns its metrics, or returns None if it needs those steps.
    """

    @property
    def interval(self) -> int:
        """How many environment steps to gather for each call of `learn`."""

    @property
    def max_version_lag(self) -> int | None:
        """How many versions old a step may be. None for a learner that takes any step.

        With a number, every batch has `samples` and `log_probs`.
        """

    def learn(self, batches: Mapping[str, Batch], steps: int, progress: float) -> Mapping[str, float] | None:
        """Takes batches by policy name, which cost `steps` environment steps (about `interval`).

        `progress` runs from 0 to 1 over the run, for schedules. Returns the update's metrics, such
        as losses, or None if the models did not change. A loss that is not finite raises `RelayError`.
        """

    def models(self) -> Mapping[str, "core.Model"]:
        """The present models, by policy name. With several agents, `Meaning.agents` says who plays which."""

    def state(self) -> State:
        """The arrays may be the learner's own: they are written out before the learner is called again."""

    def restore(self, state: State) -> None:
        """Raises `ConfigError`, naming the setting, if the state does not fit this learner."""

    def start_from(self, models: Mapping[str, "core.Model"], state: State | None) -> None:
        """Takes its first weights from `models`. If they are from a run of the same algorithm, `state` is given too.

        Raises `ConfigError` if the weights do not fit.
        """
