"""What to train with, when only the environment and the number of steps are given."""

from typing import Any

from relayrl_core import Head, Spaces


def choose(spaces: Spaces) -> dict[str, Any]:
    """The tables `[algorithm]` and `[env]`. The algorithm derives all further settings itself.

    SAC learns continuous actions from far fewer steps than PPO, but needs bounds on them and takes at most one
    discrete choice. Several copies share the cost of each call into Python.
    """
    head = Head(spaces.actions)
    if head.parameters and head.bounded and len(head.choices) <= 1:
        return {"algorithm": {"name": "sac"}, "env": {"count": 4}}
    return {"algorithm": {"name": "ppo"}, "env": {"count": 8}}
