"""A speaker and a listener learn with MAPPO, in a loop of your own: python examples/team_loop.py [STEPS] [SEED]"""

import sys
import tempfile
import tomllib
from pathlib import Path

from mpe2 import simple_speaker_listener_v4

from relayrl_core import Agent, evaluate


def main(folder, steps=60_000, seed=0):
    example = tomllib.loads(Path(__file__).with_name("mappo_speaker_listener.toml").read_text())
    config = {
        "run": {"out": folder, "steps": steps, "seed": seed},
        "env": {"count": example["env"]["count"]},  # With n_steps, it sets the steps between updates.
        "algorithm": example["algorithm"],
        "agent": {"learn": True},
    }
    env = simple_speaker_listener_v4.parallel_env()
    spaces = {name: (env.observation_space(name), env.action_space(name)) for name in env.possible_agents}
    with Agent(config, spaces=spaces) as agent:
        actors = {name: agent.new_actor(policy=name) for name in spaces}
        for episode in range(steps // 25):
            (seen, _), rewards = env.reset(seed=seed * steps + episode), dict.fromkeys(actors, 0.0)
            while env.agents:
                state = env.state()
                actions = {
                    name: actor.request_action(seen[name], reward=rewards[name], state=state).value
                    for name, actor in actors.items()
                }
                seen, rewards, _, truncated, _ = env.step(actions)
            for name, actor in actors.items():
                actor.flag_last_action(rewards[name], truncated[name], seen[name], final_state=env.state())
    score = evaluate(folder, 100, env=simple_speaker_listener_v4.parallel_env).mean_return
    print(f"Mean return: {score:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary, *map(int, sys.argv[1:]))
