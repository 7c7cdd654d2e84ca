"""The table `[env]` for PettingZoo."""

from typing import Any, Literal

import attrs

from relayrl_core import Import, setting

StateSource = Literal["auto", "environment", "observations", "none"]


@attrs.frozen(kw_only=True)
class PettingZooConfig:
    id: Import | str = setting(
        help='An id in the registry, such as "mpe2:mpe/simple_spread-v4", or "file.py:Class".'
    )
    kwargs: dict[str, Any] = setting(attrs.Factory(dict), "Arguments for the environment.")
    state: StateSource = setting(
        "auto", "The global state: the environment's state(), all agents' observations, or none."
    )
