"""Simulators that step all their copies at once, with rsl_rl's interface or Gymnasium's."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from rsl_rl.env import VecEnv
from tensordict import TensorDict


class Counter(VecEnv):
    """Observes its episode's step, and pays 1 + that. Even copies time out after `limit` steps, and odd ones fall.

    It reuses every tensor, and leaves `time_outs` as it was until the next reset, as real simulators do.
    """

    num_actions, device, cfg = 2, "cpu", None

    def __init__(self, num_envs, limit=3, finals=False, seed=None):
        self.num_envs, self.max_episode_length, self.finals, self.given_seed = num_envs, limit, finals, seed
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        groups = {"policy": torch.zeros(num_envs, 2), "critic": torch.zeros(num_envs, 3, dtype=torch.float64)}
        self.groups, self.rewards = TensorDict(groups, [num_envs]), torch.zeros(num_envs)
        self.extras, self.closed, self.difficulty = {"log": {}}, False, 0.0

    def get_observations(self):
        self.groups["policy"][:, 0] = self.episode_length_buf
        self.groups["critic"].uniform_()
        return self.groups

    def pay(self, actions):
        return self.episode_length_buf

    def step(self, actions):
        assert (actions.shape, actions.dtype) == ((self.num_envs, 2), torch.float32)
        self.groups["policy"][:, 1] = actions[:, 0]
        self.episode_length_buf += 1
        self.rewards[:] = self.pay(actions)
        dones = self.episode_length_buf >= self.max_episode_length
        if dones.any():
            self.extras["time_outs"] = self.extras["is_success"] = torch.arange(self.num_envs) % 2 == 0
            self.extras["log"] |= {
                "/Episode/length": self.episode_length_buf[dones],
                "level": self.difficulty,
            }
            self.extras |= {"final_obs": self.get_observations().clone()} if self.finals else {}
        self.episode_length_buf[dones] = 0
        return self.get_observations(), self.rewards, dones.long(), self.extras

    def close(self):
        self.closed = True


class Aim(Counter):
    """Its only step times out, and pays most for actions of 3."""

    def __init__(self, num_envs):
        super().__init__(num_envs, limit=1)

    def pay(self, actions):
        return -(actions - 3).square().sum(1)

    def step(self, actions):
        *results, dones, _ = super().step(actions)
        return *results, dones, {"time_outs": dones.float()}


class Ragged(gymnasium.vector.VectorEnv):
    """Episodes of 2 to 6 steps, of which every other times out. `finals` says how it gives final observations."""

    def __init__(self, num_envs, finals=None, tensors=False):
        self.num_envs, self.finals, self.wrap = num_envs, finals, torch.as_tensor if tensors else np.array
        self.metadata = {"autoreset_mode": "SameStep" if finals else "NextStep"}
        self.single_observation_space = spaces.Dict({"age": spaces.Box(0, 9, (1,))})
        self.single_action_space = spaces.Box(-1, 1, (1,))
        self.limits, self.ages = 2 + np.arange(num_envs) % 5, np.zeros(num_envs, np.float32)
        self.objects = np.array([{"age": np.float32([limit])} for limit in range(7)])

    def reset(self, *, seed=None, options=None):
        self.ages[:] = 0
        return {"age": self.wrap(self.ages[:, None])}, {}

    def step(self, actions):
        self.ages = np.where(self.ages == self.limits, 0, self.ages + 1)
        over, odd = self.ages == self.limits, np.arange(self.num_envs) % 2 == 1
        info = {"is_success": self.wrap(odd), "cost": {"fuel": self.wrap(self.ages.copy()), "_fuel": odd}}
        if self.finals:
            rows = {"age": self.wrap(self.ages[:, None].copy())}
            objects = np.where(over, self.objects[self.limits], None)
            info = {"final_info": info, "final_obs": rows if self.finals == "rows" else objects}
            self.ages[over] = 0
        flags = (self.wrap((over & each).astype(np.int64)) for each in (odd, ~odd))
        return {"age": self.wrap(self.ages[:, None])}, self.wrap(np.ones(self.num_envs)), *flags, info
