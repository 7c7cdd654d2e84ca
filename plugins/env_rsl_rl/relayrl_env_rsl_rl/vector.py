"""A simulator as a Gymnasium vector environment that resets its copies in the same step."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from relayrl_core import Array, ConfigError, Context, Flags, InputError, RelayError, read_array
from relayrl_env_rsl_rl.config import RslRlConfig
from relayrl_env_rsl_rl.logged import LoggedTerms
from relayrl_env_rsl_rl.opening import close_simulator, has_groups, open_simulator, seed_globally

_NOT_FOR_INFO = ("log", "episode", "images", "time_outs", "observations")


def _space_of(observations: Any, copies: int, name: str) -> spaces.Space[Any]:
    """Groups become a Dict. Bytes are kept, since they may be an image, and all else becomes float32."""
    if has_groups(observations):
        return spaces.Dict({key: _space_of(group, copies, key) for key, group in observations.items()})
    if not isinstance(observations, torch.Tensor) or observations.shape[:1] != (copies,):
        raise ConfigError(
            f'The simulator\'s observation group "{name}" must be a tensor with a row for each of its {copies} '
            f"copies, but it is {getattr(observations, 'shape', type(observations).__name__)}."
        )
    if observations.dtype == torch.uint8:
        return spaces.Box(0, 255, tuple(observations.shape[1:]), np.uint8)
    return spaces.Box(-np.inf, np.inf, tuple(observations.shape[1:]), np.float32)


def _map_groups(function: Callable[[Any], Any], values: Any) -> Any:
    if has_groups(values):
        return {key: _map_groups(function, group) for key, group in values.items()}
    return function(values)


class SimulatorVector(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Its results are the simulator's own tensors, which `GymnasiumVector` copies to the host at once.

    An evaluation needs one copy. If the simulator's size is fixed, the others are left out, and get actions of 0.
    """

    def __init__(self, config: RslRlConfig, context: Context) -> None:
        self._config, self._seed, self._is_training = config, context.seed, context.training_copies is None
        # In training, a size in `env.kwargs` is kept, and is refused below if `env.count` differs.
        self._asked = None if self._is_training and "num_envs" in config.kwargs else context.copies
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self.num_envs, self.logged, self._is_fresh = context.copies, LoggedTerms(), True
        self.simulator = open_simulator(config, self._asked, context.seed)
        try:
            self._describe()
        except BaseException:
            self.close()
            raise

    def _describe(self) -> None:
        self._size = size = int(self.simulator.num_envs)
        if size != self.num_envs and (self._is_training or self.num_envs > 1):
            raise ConfigError(
                f"The simulator has {size} copies, but {self.num_envs} are to be stepped. Set env.count = {size}, "
                "or let env.id take the parameter num_envs and leave that out of env.kwargs."
            )
        if not has_groups(observations := self.simulator.get_observations()):
            raise ConfigError(
                f"The simulator's get_observations() gives a {type(observations).__name__}, but it must give "
                'groups, such as {"policy": tensor}, in a TensorDict or a dict. A wrapper for an rsl_rl before '
                "3.0 does not, so use a newer one."
            )
        offered = [key for key, _ in observations.items()]
        if unknown := [key for key in self._config.groups if key not in offered]:
            raise ConfigError(
                f'env.groups has "{unknown[0]}", but the simulator\'s observation groups are {", ".join(offered)}.'
            )
        self._groups = list(self._config.groups or offered)
        self.single_observation_space = _space_of(self._used(observations, "observations"), size, "")
        limit = self._config.action_limit or np.inf
        self.single_action_space = spaces.Box(-limit, limit, (int(self.simulator.num_actions),), np.float32)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """The interface has no `reset` or `seed`, but most simulators do. One without `reset` is made anew."""
        can_reset = callable(getattr(self.simulator, "reset", None))
        if not (self._is_fresh or can_reset):
            used, self.simulator = self.simulator, None
            close_simulator(used)
            self._seed += seed is None  # Otherwise every episode of an evaluation would start alike.
            self.simulator = open_simulator(self._config, self._asked, self._seed)
        if seed is not None:
            seed_globally(seed)
            if callable(getattr(self.simulator, "seed", None)):
                self.simulator.seed(seed)
        self._is_fresh = False
        with torch.no_grad():
            if can_reset:
                self.simulator.reset()
            if self._config.init_at_random_ep_len and self._is_training:
                lengths = self.simulator.episode_length_buf
                longest = torch.as_tensor(self.simulator.max_episode_length, device=lengths.device)
                drawn = torch.rand(lengths.shape, device=lengths.device) * longest
                self.simulator.episode_length_buf = drawn.to(lengths.dtype)
            return self._own_rows(self._used(self.simulator.get_observations(), "observations")), {}

    def step(self, actions: Array) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._size > self.num_envs:
            actions = np.pad(actions, ((0, self._size - self.num_envs), (0, 0)))
        with torch.no_grad():
            results = self.simulator.step(torch.from_numpy(actions).to(self.simulator.device))
        if not (isinstance(results, tuple | list) and len(results) == 4 and has_groups(results[3])):
            raise RelayError(
                "The simulator's step must return observations, rewards, dones and a dict of extras."
            )
        observations, rewards, dones, extras = results
        self.logged.add(extras.get("episode") or extras.get("log") or {})
        over = self._flags(dones, "dones")
        # A simulator may leave `time_outs` as it was at an earlier reset, so it counts only where `dones` agrees.
        timed_out = over & (
            False if (given := extras.get("time_outs")) is None else self._flags(given, "time_outs")
        )
        infos = {key: value for key, value in extras.items() if key not in _NOT_FOR_INFO and over.any()}
        if infos.get("final_obs") is not None:
            infos["final_obs"] = self._used(infos["final_obs"], 'extras["final_obs"]')
        return (
            self._own_rows(self._used(observations, "observations")),
            self._own_rows(rewards),
            over & ~timed_out,
            timed_out,
            self._own_rows(infos),
        )

    def _used(self, observations: Any, name: str) -> dict[str, Any]:
        """The groups in use. The others are never copied from the simulator's device."""
        given = dict(observations.items()) if has_groups(observations) else {}
        if missing := [key for key in self._groups if key not in given]:
            raise InputError(
                f'The group "{missing[0]}" is missing from the simulator\'s {name}. If no network needs it, '
                "list the other groups in env.groups."
            )
        return {key: given[key] for key in self._groups}

    def _flags(self, values: Any, name: str) -> Flags:
        numbers = read_array(values, f"The simulator's {name}", (), np.dtype(np.float32), True)
        if len(numbers) != self._size or np.isnan(numbers).any():
            raise InputError(
                f"The simulator's {name} must be true or false for each of its {self._size} copies."
            )
        return numbers[: self.num_envs] > 0

    def _own_rows(self, values: Any) -> Any:
        """`values` in plain dicts, and without the copies that are left out."""

        def cut(value: Any) -> Any:
            is_batch = self._size > self.num_envs and getattr(value, "shape", ())[:1] == (self._size,)
            return value[: self.num_envs] if is_batch else value

        return _map_groups(cut, values)

    def close_extras(self, **_: Any) -> None:
        close_simulator(getattr(self, "simulator", None))
