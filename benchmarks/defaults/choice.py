"""What to train with, when only the environment and the number of steps are given."""

from typing import Any

from relayrl_core import Head, Spaces


def choose(spaces: Spaces, episode_steps: int | None) -> dict[str, Any]:
    """The tables `[algorithm]` and `[env]`. The algorithm derives all further settings itself.

    `episode_steps` is the environment's time limit, if it has one.

    SAC learns continuous actions from far fewer steps than PPO, but needs bounds on them and takes at most one
    discrete choice. Several copies share the cost of each call into Python.
    """
    head = Head(spaces.actions)
    if head.parameters and head.bounded and len(head.choices) <= 1:
        return {"algorithm": {"name": "sac"}, "env": {"count": 4}}
    # A shorter episode needs a shorter horizon, and learns more surely with one.
    is_short = episode_steps is not None and episode_steps <= 500
    return {"algorithm": {"name": "ppo", "gamma": 0.99 if is_short else 0.995}, "env": {"count": 8}}
