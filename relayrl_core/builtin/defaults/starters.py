"""Finds what `relayrl init` should give an algorithm to train on, by asking the algorithm."""

from typing import Any

import attrs
from gymnasium import spaces as gym

from relayrl_core import InputError, Spaces, Task, build_learner, check_config, read_document


@attrs.frozen
class Starter:
    env: dict[str, Any] | None
    """The table `[env]`. None for an algorithm that learns from `[data]`."""
    note: str = ""
    needs_package: bool = False


_SEEN = gym.Box(-1, 1, (4,))
_CHOOSING, _STEERING = Spaces(_SEEN, gym.Discrete(2)), Spaces(_SEEN, gym.Box(-1, 1, (1,)))
_USUAL = Starter({"id": "CartPole-v1"})
_FROM_DATA = Starter(
    None, "learns from recorded episodes. Put them at data.path, or change that to where they are."
)
# A task of the same kind stands for each environment, whose package may not be installed yet.
_BY_TASK = (
    (Task.of_one(_CHOOSING), _USUAL),
    (
        Task.of_one(_STEERING),
        Starter({"id": "Pendulum-v1"}, "needs continuous actions, as Pendulum-v1 has."),
    ),
    (
        Task({"agent_0": _CHOOSING, "agent_1": _CHOOSING}, 10),
        Starter(
            {"name": "pettingzoo", "id": "mpe2:mpe/simple_spread-v4"},
            "needs several agents, as simple_spread has: pip install relayrl-env-pettingzoo mpe2",
            needs_package=True,
        ),
    ),
)


def find_starter(algorithm: str) -> Starter:
    """The first kind of task for which the algorithm builds a learner."""
    for task, starter in _BY_TASK:
        try:
            build_learner(check_config(read_document({"algorithm": {"name": algorithm}})), task)
        except InputError as refusal:
            if "[data]" in str(refusal):
                return _FROM_DATA
        else:
            return starter
    return _USUAL
