"""A pool of copies, which EnvPool steps on threads of its own."""

import contextlib
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import envpool
from gymnasium.vector import VectorWrapper

from relayrl_core import Columns, ConfigError, GymnasiumVector, Outcome, RelayError, View, count_cores
from relayrl_env_envpool.config import EnvPoolConfig

_NO_LIMIT = 2**30


def _own_game(infos: Mapping[str, Any]) -> tuple[Any, Any]:
    return infos["reward"], infos["terminated"]


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    if "legal_action_mask" in info:
        info["action_mask"] = info["legal_action_mask"]
    return info


class _Conforming(VectorWrapper):
    """EnvPool warns of a seed in `reset`, and has its own name for a mask."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset()
        return observations, _with_mask(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        return observations, rewards, terminated, truncated, _with_mask(info)


class Pool:
    """EnvPool takes its seeds when it is made, so each `reset` makes it anew."""

    def __init__(self, config: EnvPoolConfig, copies: int) -> None:
        self._config, self._threads = config, min(config.threads or count_cores(), copies)
        self._vector: GymnasiumVector | None = None
        if config.id not in (known := envpool.list_all_envs()):
            near = difflib.get_close_matches(config.id, known, n=1)
            remedy = f'Did you mean "{near[0]}"?' if near else "See envpool.list_all_envs()."
            raise ConfigError(f'EnvPool has no environment "{config.id}". {remedy}')
        try:
            with contextlib.closing(self._make([0])) as sample:
                self.task = sample.task
        except Exception as cause:
            reason = str(cause) if isinstance(cause, RelayError) else f"{type(cause).__name__}: {cause}."
            raise ConfigError(
                f'"{config.id}" cannot be made. {reason} Check env.id and env.kwargs.'
            ) from cause

    def _make(self, seeds: Sequence[int]) -> GymnasiumVector:
        kwargs = dict(self._config.kwargs)
        if kwargs.get("max_episode_steps") == -1:  # No limit, as in Gymnasium.
            kwargs["max_episode_steps"] = _NO_LIMIT
        pool: Any = envpool.make_gymnasium(
            self._config.id,
            num_envs=len(seeds),
            num_threads=min(self._threads, len(seeds)),
            env_seed=[seed % 2**31 for seed in seeds],
            **kwargs,
        )
        if (players := pool.config["max_num_players"]) > 1:
            raise ConfigError(f"It has {players} players, and this provider takes environments for one.")
        self.has_time_limit = pool.config["max_episode_steps"] < _NO_LIMIT
        changes_score = pool.config.get("reward_clip") or pool.config.get("episodic_life")
        return GymnasiumVector(_Conforming(pool), _own_game if changes_score else None)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        self.close()
        self._vector = self._make(seeds)
        return self._vector.reset(seeds)

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        return self._started().step(actions)

    def truncate_next(self) -> None:
        self._started().truncate_next()

    def render(self) -> tuple[Any, float]:
        return self._started().render() if "render_mode" in self._config.kwargs else (None, 30)

    def _started(self) -> GymnasiumVector:
        if self._vector is None:
            raise RelayError("The environment is closed or has not been reset. Call reset first.")
        return self._vector

    def close(self) -> None:
        # A pool's threads end only when the last reference to it goes.
        vector, self._vector = self._vector, None
        if vector is not None:
            vector.close()
