"""Rules to record and clone."""

import numpy as np

from relayrl_core import Agent


def record(env, rule, episodes, folder, sink="arrow"):
    """Returns the episodes' mean return. The rule also gets the episode's number."""
    config, returns = {"sinks": [{"name": sink, "directory": str(folder)}]}, []
    with Agent(config, observation_space=env.observation_space, action_space=env.action_space) as agent:
        actor = agent.new_actor()
        for episode in range(episodes):
            (seen, info), reward, ends = env.reset(seed=1000 + episode), 0.0, (False, False)
            returns.append(0.0)
            while not any(ends):
                actor.record(seen, action := rule(seen, episode), reward, info.get("action_mask"))
                seen, reward, *ends, info = env.step(action)
                returns[-1] += reward
            actor.flag_last_action(reward, ends[1] and not ends[0], seen)
    return np.mean(returns)


def aim(seen, _):
    """For `Targets`."""
    lever = np.float32(4 + 4 * seen[1])
    return {"choice": seen[0] + 1, "levers": (lever, np.asarray(lever[0]))}


def swing_up(seen, _=0, gain=1.0):
    """For Pendulum: it adds energy until the pole is near the top, and then holds it."""
    cosine, sine, speed = seen
    lacking = 15 * (1 - cosine) - speed**2 / 2
    torque = -10 * sine - 2 * speed if cosine > 0.85 else gain * lacking * np.sign(speed + 1e-3)
    return np.float32([np.clip(torque, -2, 2) if cosine > 0.85 else np.clip(torque, -2 * gain, 2 * gain)])


def mixture(seed):
    """Of every four episodes, one is good but noisy. The others are poor, each in its own way."""
    rng = np.random.default_rng(seed)

    def rule(seen, episode):
        aim = [swing_up(seen), -swing_up(seen), 0, -seen[2]][episode % 4]
        return np.clip(aim + rng.normal(0, 0.6, 1), -2, 2).astype(np.float32)

    return rule
