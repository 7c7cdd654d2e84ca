"""The table `[env]` for EnvPool."""

from typing import Any

import attrs

from relayrl_core import setting, within

_SET_ELSEWHERE = {
    "num_envs": "env.count",
    "batch_size": "env.count",
    "num_threads": "env.threads",
    "seed": "run.seed",
    "env_seed": "run.seed",
}


def _check_kwargs(_: Any, __: Any, kwargs: dict[str, Any]) -> None:
    for key, home in _SET_ELSEWHERE.items():
        if key in kwargs:
            raise ValueError(f"{key} follows from {home}, so set that instead")


@attrs.frozen(kw_only=True)
class EnvPoolConfig:
    id: str = setting(help='One of envpool.list_all_envs(), such as "HalfCheetah-v4".')
    kwargs: dict[str, Any] = setting(attrs.Factory(dict), "Arguments for envpool.make.", _check_kwargs)
    threads: int | None = setting(
        None, "Threads that step the copies. By default one a core, at most one a copy.", within(1, 1024)
    )
