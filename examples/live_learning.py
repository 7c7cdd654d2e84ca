"""A program that learns while it runs. The config alone says where: python examples/live_learning.py CONFIG"""

import collections
import sys

import gymnasium

from relayrl_core import Agent

env, returns = gymnasium.make("CartPole-v1"), collections.deque([0.0], maxlen=20)
with Agent(sys.argv[1], observation_space=env.observation_space, action_space=env.action_space) as agent:
    actor = agent.new_actor()
    while sum(returns) / 20 < 475:
        (observation, _), reward, terminated, truncated = env.reset(), 0.0, False, False
        returns.append(0.0)
        while not (terminated or truncated):
            action = actor.request_action(observation, reward=reward)
            observation, earned, terminated, truncated, _ = env.step(action.value)
            returns[-1] += (reward := float(earned))
        actor.flag_last_action(reward, truncated=not terminated, final_observation=observation)
print(f"Mean return {sum(returns) / 20:.0f}, with model version {action.version}.")
