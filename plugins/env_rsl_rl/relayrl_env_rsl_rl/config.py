"""The table `[env]` for a simulator with rsl_rl's interface."""

from __future__ import annotations

from typing import Any

import attrs

import relayrl_core as core
from relayrl_core import ConfigError, Import, setting, within


@attrs.frozen(kw_only=True)
class RslRlConfig:
    id: Import = setting(help='A function or class that makes the `VecEnv`, such as "task.py:make".')
    kwargs: dict[str, Any] = setting(
        attrs.Factory(dict),
        "Its arguments. A parameter `num_envs` gets `env.count`, and `seed` gets `run.seed`.",
    )
    groups: tuple[str, ...] = setting(
        (), "The observation groups to use, for the policy and the critics together. By default all."
    )
    action_limit: float | None = setting(
        None,
        "Bound each action to ± this, as SAC and TD3 need. By default there are no bounds.",
        within(above=0),
    )
    init_at_random_ep_len: bool = setting(
        False, "In training, start each copy at a random step of its episode, so that they time out apart."
    )

    def for_learning(self, batch: core.Batch) -> core.Batch:
        """What the learner gets in place of `batch`. The sinks get the batch as it is.

        Most of these simulators give no final observation, and the last step before a time-out would be dropped for
        that. As in rsl_rl, the observation that the step began with stands in, so its reward is learned from.
        """
        lacking = ~batch.observed & (batch.terminated | batch.truncated)
        if not lacking.any():
            return batch
        finals = {path: column.copy() for path, column in batch.final_observations.items()}
        for path, column in finals.items():
            column[lacking] = batch.observations[path][batch.last_rows[lacking]]
        return attrs.evolve(batch, final_observations=finals, observed=batch.observed | lacking)


class OpenedBefore(ConfigError):
    """A simulator cannot be made, although this process has made one before."""
