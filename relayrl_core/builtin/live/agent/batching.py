"""Serves many actors with one call per model."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayrl_core import Action, Columns, InputError, Policy, Step, join_masks, take_rows
from relayrl_core.builtin.live.agent.actor import check_reward
from relayrl_core.builtin.live.agent.actor_state import ActorState


def _one_each(name: str, values: Any, count: int, default: Any) -> Sequence[Any]:
    if values is None:
        return [default] * count
    if (
        not isinstance(values, Sequence | np.ndarray)
        or np.isscalar(values)
        or getattr(values, "ndim", 1) == 0
        or len(values) != count
    ):
        raise InputError(f"{name} must have one entry for each of the {count} actors.")
    return list(values)


def _observations(policy: Policy, observations: Any, rows: list[int], count: int) -> Columns:
    layout = policy.spaces.observations
    if isinstance(observations, list) and len(observations) == count:
        return layout.many([observations[row] for row in rows])
    columns = layout.many(observations)
    if len(next(iter(columns.values()))) != count:
        raise InputError(f"observations must have one entry for each of the {count} actors.")
    return columns if len(rows) == count else take_rows(columns, np.array(rows))


def request_actions(
    actors: Sequence[ActorState], observations: Any, masks: Any, rewards: Any, state: Any
) -> list[Action]:
    count = len(actors)
    if len(set(actors)) < count:
        raise InputError("An actor is listed twice. Each takes one action per call.")
    masks = _one_each("masks", masks, count, None)
    rewards = [check_reward(reward) for reward in _one_each("rewards", rewards, count, 0.0)]
    states = [actor.read_state(state) for actor in actors]
    with contextlib.ExitStack() as stack:
        for actor in sorted(actors, key=id):  # One order for every caller, or two could deadlock.
            stack.enter_context(actor.lock)
        policies = [actor.prepare() for actor in actors]
        groups: dict[tuple[Any, ...], list[int]] = {}
        for row, (actor, policy) in enumerate(zip(actors, policies, strict=True)):
            # Independent actors may have a session each, but one session can serve every actor with the same model.
            groups.setdefault((policy.source, actor.handle.device or "cpu", actor.rng is None), []).append(
                row
            )
        steps: dict[int, Step] = {}
        for rows in groups.values():
            policy = policies[rows[0]]
            columns = _observations(policy, observations, rows, count)
            singles = [take_rows(columns, slice(index, index + 1)) for index in range(len(rows))]
            allowed = [
                policy.find_masks(single, masks[row]) for single, row in zip(singles, rows, strict=True)
            ]
            memory = None
            if policy.memory_size:
                memory = np.concatenate([policy.recall(actors[row].memory, singles[0]) for row in rows])
            whole = policy.decide(columns, join_masks(allowed, [1] * len(rows)), actors[rows[0]].rng, memory)
            for index, row in enumerate(rows):
                steps[row] = step = whole.row(index)
                step.masks = allowed[index]
                step.version = whole.version if policy.remote else policies[row].version
        actions = [policy.action(steps[row]) for row, policy in enumerate(policies)]
        # Nothing is recorded until nothing more can fail.
        for row, actor in enumerate(actors):
            steps[row].states = states[row]
            actor.record(policies[row].spaces, steps[row], rewards[row])
    return actions
