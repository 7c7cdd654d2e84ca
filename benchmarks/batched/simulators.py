"""The simulators that both sides train on, with rsl_rl's interface. Each notes its own time and rewards."""

import os
import time
from typing import Any

import numpy as np
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

clock = time.process_time if os.environ.get("BENCH_CLOCK") == "processor" else time.perf_counter
opened: list["Simulator"] = []


class Simulator(VecEnv):
    num_actions, device, cfg, max_episode_length = 12, "cpu", None, 1000

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.episode_length_buf = num_envs, torch.zeros(num_envs, dtype=torch.long)
        self.seconds, self.rewards = 0.0, list[float]()
        """The time spent in `step`, and each step's mean reward."""
        opened.append(self)

    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Steps, and resets the copies that are done. Returns the rewards, the dones and the time-outs."""
        raise NotImplementedError

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        began = clock()
        rewards, dones, time_outs = self.advance(actions)
        self.rewards.append(float(rewards.mean()))
        results = (
            self.get_observations(),
            rewards,
            dones,
            {"time_outs": time_outs, "log": {"mean": rewards.mean()}},
        )
        self.seconds += clock() - began
        return results


class Trivial(Simulator):
    """Points that their actions push about, and that are paid for staying near 0. Some time out in every step."""

    max_episode_length = 200

    def __init__(self, num_envs: int, seed: int = 0) -> None:
        super().__init__(num_envs)
        self._first = self._state = torch.randn(num_envs, 48, generator=torch.Generator().manual_seed(seed))
        self.episode_length_buf = torch.arange(num_envs) % self.max_episode_length

    def get_observations(self) -> TensorDict:
        return TensorDict({"state": self._state}, [self.num_envs])

    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        self._state = 0.98 * self._state
        self._state[:, : self.num_actions] += 0.1 * actions
        rewards = -self._state[:, : self.num_actions].square().mean(1)
        self.episode_length_buf += 1
        dones = self.episode_length_buf >= self.max_episode_length
        (ended,) = dones.nonzero(as_tuple=True)
        self._state[ended], self.episode_length_buf[ended] = self._first[ended], 0
        return rewards, dones, dones


class Go1(Simulator):
    """EnvPool's Go1, which follows a joystick's commands on flat ground."""

    def __init__(self, num_envs: int, seed: int = 0) -> None:
        import envpool

        super().__init__(num_envs)
        self._pool = envpool.make_gymnasium(
            "Go1JoystickFlatTerrain-v1",
            num_envs=num_envs,
            num_threads=torch.get_num_threads(),
            seed=seed * num_envs,
        )
        self._groups = self._pool.reset()[0]

    def get_observations(self) -> TensorDict:
        groups = {key: torch.from_numpy(group.astype(np.float32)) for key, group in self._groups.items()}
        return TensorDict(groups, [self.num_envs])

    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        self._groups, rewards, fell, timed_out, _ = self._pool.step(actions.clamp(-1, 1).double().numpy())
        if (dones := fell | timed_out).any():
            fresh, info = self._pool.reset(np.flatnonzero(dones).astype(np.int32))
            for key, group in self._groups.items():
                group[info["env_id"]] = fresh[key]
        return torch.from_numpy(rewards), torch.from_numpy(dones), torch.from_numpy(timed_out & ~fell)
