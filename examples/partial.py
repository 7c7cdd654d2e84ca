"""A wrapper for memory_cartpole.toml."""

import gymnasium
from gymnasium.spaces import Box


class WithoutVelocities(gymnasium.ObservationWrapper):
    """Leaves the cart's position and the pole's angle."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Box(env.observation_space.low[::2], env.observation_space.high[::2])

    def observation(self, observation):
        return observation[::2]
