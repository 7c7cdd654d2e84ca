"""Saves untrained models and their actions in old/. Run it where an old Stable-Baselines3 and gym are installed."""

import copy
from pathlib import Path

import gym
import numpy as np
import stable_baselines3 as sb3
import torch


class Still(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (3,))

    def __init__(self, action):
        self.action_space = action


def main():
    box, choice = gym.spaces.Box(np.float32([0, -2]), np.float32([4, 1])), gym.spaces.Discrete(3)
    shared = {"net_arch": [5, {"pi": [4], "vf": [3]}], "activation_fn": torch.nn.ELU}
    small = {"policy_kwargs": {"net_arch": [5]}, "buffer_size": 10}
    observations = np.random.RandomState(0).uniform(-3, 3, (50, 3)).astype(np.float32)
    for name, action, options in [
        ("PPO", box, {"policy_kwargs": shared}),
        ("A2C", choice, {"policy_kwargs": shared}),
        ("DQN", choice, small),
        ("SAC", box, small | {"use_sde": True}),
        ("TD3", box, small),
    ]:
        torch.manual_seed(0)
        model = getattr(sb3, name)("MlpPolicy", Still(action), **copy.deepcopy(options))
        for weight in model.policy.parameters():
            torch.nn.init.normal_(weight, std=0.7)
        path = Path(__file__).with_name("old") / f"{name.lower()}-{sb3.__version__}"
        model.save(f"{path}.zip")
        np.savez(
            f"{path}.npz",
            observations=observations,
            actions=model.policy.predict(observations, deterministic=True)[0],
        )


if __name__ == "__main__":
    main()
