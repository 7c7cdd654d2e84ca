"""A program that owns its loop, and swaps in a better model halfway. Run: python examples/own_loop.py"""

import tempfile
from pathlib import Path

import gymnasium

from relayrl_core import Actor, Agent, train


def trained(steps: int, folder: Path) -> Path:
    config = {"run": {"steps": steps}, "env": {"id": "CartPole-v1", "count": 8}, "algorithm": {"name": "ppo"}}
    return train(config, out=folder / str(steps)).model


def play(actor: Actor, seed: int) -> None:
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=seed)
    reward, terminated, truncated = 0.0, False, False
    while not (terminated or truncated):
        action = actor.request_action(observation, reward=reward)
        observation, earned, terminated, truncated, _ = env.step(action.value)
        reward = float(earned)
    actor.flag_last_action(reward, truncated=not terminated, final_observation=observation)


with tempfile.TemporaryDirectory() as scratch:
    weak, strong = trained(8, Path(scratch)), trained(20_000, Path(scratch))
    with Agent({"sinks": [{"name": "memory"}]}, model=weak) as agent:
        player = agent.new_actor(nametag="player")
        play(player, seed=0)
        agent.update_model(strong)
        play(player, seed=0)
        for episode in agent.get_trajectory_memory()[player.id]:
            print(f"model version {episode.versions[0]}: return {episode.rewards.sum():.0f}")
