"""Steps whose action a rule or a person chose. Their version is -1, and they have no log-probability."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Columns, Flags, Floats, Head, InputError, Spaces, Step
from relayrl_core.builtin.live.agent.actor_state import ActorState

_NO_OUTPUT = np.zeros((1, 0), np.float32)


@functools.lru_cache(16)
def _head(spaces: Spaces) -> Head:
    return Head(spaces.actions)


def find_masks(spaces: Spaces, observations: Columns, mask: Any) -> Flags | None:
    return _head(spaces).find_masks(observations, mask)


def _read_action(spaces: Spaces, action: Any, masks: Flags | None) -> Columns:
    layout, head = spaces.actions, _head(spaces)
    columns = layout.one(action)
    for path, leaf in layout.leaves.items():
        if (
            isinstance(space := leaf.space, gym.Box)
            and ((columns[path] < space.low) | (columns[path] > space.high)).any()
        ):
            raise InputError(f"{layout.name(path)} is outside its space, {space}. Clip it first.")
    if masks is not None:
        for group, option in zip(head.groups, head.encode(columns)[0], strict=False):
            if not masks[0, group][int(option)]:
                raise InputError(f"The action {action!r:.60} is one that its mask forbids.")
    return columns


def record(
    actor: ActorState, observation: Any, action: Any, reward: float, mask: Any, states: Floats | None
) -> None:
    actor.check_open()
    policy = actor.handle.policy
    if (
        spaces := policy.spaces if policy else actor.spaces or actor.agent.find_spaces(actor.label.agent)
    ) is None:
        raise InputError(
            f"{actor} has no spaces to record in. Pass observation_space and action_space to Agent."
        )
    actor.make_room()
    observation, mask = spaces.observations.unpack_masked(observation, mask)
    columns = spaces.observations.one(observation)
    masks = find_masks(spaces, columns, mask)
    step = Step(columns, masks, _read_action(spaces, action, masks), _NO_OUTPUT, states=states)
    # The policy did not choose this step, but its carry must include it for when the policy acts again.
    if policy is not None and policy.runner.carry_size:
        seen = policy.decide(columns, masks, None, actor.memory)
        step.carries, step.memory = seen.carries, seen.memory
        policy.note_actions(step.memory, step.actions)
    actor.record(spaces, step, reward)


def override(actor: ActorState, action: Any) -> None:
    actor.check_open()
    if not (steps := actor.episode.steps) or actor.spaces is None:
        raise InputError(f"{actor} has no action to override in this episode. Call request_action first.")
    old = steps[-1]
    step = Step(old.observations, old.masks, _read_action(actor.spaces, action, old.masks), old.output)
    step.states, step.carries, step.memory = old.states, old.carries, old.memory
    if (policy := actor.handle.policy) is not None:
        policy.note_actions(step.memory, step.actions)  # The actor's own memory is the same array.
    steps[-1] = step
    actor.mark_active()
    actor.cut()
