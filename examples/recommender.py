"""A recommender that hears of clicks late, out of order and mostly not at all: python examples/recommender.py"""

import heapq
import tempfile
import time

import numpy as np
from gymnasium import spaces

from relayrl_core import Agent

TOPICS, VISITS = 4, 30_000


def main(folder):
    config = {
        "run": {"out": folder},
        "agent": {"learn": True},
        "algorithm": {"name": "ppo"},
        "rewards": {"window_seconds": 0.5, "default": 0.0},
    }
    rng, clicks, hits = np.random.default_rng(0), [], []
    with Agent(
        config, observation_space=spaces.Discrete(TOPICS), action_space=spaces.Discrete(TOPICS)
    ) as agent:
        for visit in range(VISITS):
            interest, key = int(rng.integers(TOPICS)), f"visit-{visit}"
            hits.append(agent.decide(interest, key=key).value == interest)
            if rng.random() < (0.4 if hits[-1] else 0.02):
                heapq.heappush(clicks, (time.monotonic() + rng.uniform(0, 0.3), key))
            while clicks and clicks[0][0] < time.monotonic():
                agent.reward(heapq.heappop(clicks)[1], 1.0)
            if visit % 100 == 0:
                time.sleep(0.03)  # Visitors do not all come at once.
    print(
        f"The right topic was shown to {np.mean(hits[:2000]):.0%} at first, and {np.mean(hits[-2000:]):.0%} at last."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
