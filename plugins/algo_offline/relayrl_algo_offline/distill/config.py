"""The table `[algorithm]` for distillation."""

import math
from pathlib import Path
from typing import Self

import attrs

from relayrl_core import Context, Schedule, setting, within
from relayrl_nets import NetworkConfig, falling_rate, fill_in

_ROLLOUT, _FEWEST_STEPS_A_COPY = 256, 8
_SMALLEST_MINIBATCH, _MINIBATCH_WITHOUT_END, _SMALLEST_BUFFER = 64, 256, 100_000
LONGEST_SEQUENCE = 32
"""How many steps in a row a student with `memory` learns from."""


@attrs.frozen(kw_only=True)
class DistillConfig:
    """Keys that are None wait for `settled`."""

    teacher: Path | None = setting(None, "The run, bundle or model file whose actions are learned. Required.")
    teacher_keys: tuple[str, ...] = setting(
        (), "For a teacher with one input: the keys of a Dict observation to lay end to end. By default all."
    )
    learning_rate: Schedule = setting(None, "Adam's step size. By default 3e-3, falling to 0.", within(0))
    n_steps: int = setting(
        None, "Steps of each environment copy between updates. By default it follows `env.count`.", within(1)
    )
    batch_size: int = setting(
        None, "Steps in a minibatch. By default it grows with `run.steps`.", within(1, 1 << 20)
    )
    n_epochs: int = setting(10, "How many stored steps an update draws for each new one.", within(1))
    buffer_size: int = setting(
        None,
        "How many of the latest steps are kept to learn from. By default 100,000, or two rollouts if that is more.",
        within(1),
    )
    normalize_observations: bool = setting(
        True, "Standardise Box observations by running moments; clip them to ±10."
    )
    network: NetworkConfig = setting(
        NetworkConfig(), "The student, which does not see the `privileged` keys."
    )

    def settled(self, context: Context) -> Self:
        """With a value for each key whose default follows from the run."""
        fewest = LONGEST_SEQUENCE if self.network.memory else _FEWEST_STEPS_A_COPY
        n_steps, batch_size = self.n_steps or max(_ROLLOUT // context.copies, fewest), _MINIBATCH_WITHOUT_END
        if context.steps is not None:
            # A short run needs many small steps, and a long one is quicker with large ones.
            batch_size = max(2 ** round(math.log2(math.sqrt(context.steps) / 2)), _SMALLEST_MINIBATCH)
        return fill_in(
            self,
            learning_rate=falling_rate(3e-3, 64, self.network, context),
            n_steps=n_steps,
            batch_size=batch_size,
            buffer_size=max(2 * n_steps * context.copies, _SMALLEST_BUFFER),
        )
