"""Decisions among candidates: from what a caller gives to an observation, and from steps to a batch."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from relayrl_core import (
    Array,
    Batch,
    Candidates,
    InputError,
    Layout,
    Policy,
    Space,
    Spaces,
    Step,
    View,
    make_batch,
)
from relayrl_core.builtin.live.link.payloads import as_objects


def with_candidates(policy: Policy, observation: Any, candidates: Any, mask: Any) -> tuple[Any, Any]:
    """The whole observation of a decision, and its mask. The policy goes on to check their numbers."""
    if candidates is None:
        raise InputError("candidates is missing. Give a row of features for each option.")
    if mask is not None:
        raise InputError("A decision with candidates takes no mask. Leave the forbidden candidates out.")
    if policy.spaces.observations.candidates:
        return {"candidates": candidates, "observation": observation}, None
    return _in_fixed_rows(policy, observation, candidates)


def _in_fixed_rows(policy: Policy, observation: Any, candidates: Any) -> tuple[Any, Any]:
    """For a policy with `network.candidates`, whose space has a fixed number of rows. The spare ones are masked."""
    layout = policy.spaces.observations
    tables = {port.name for port in policy.runner.session.inputs if (port.shape or ())[1:2] == (None,)}
    path = next(
        (p for p, name, _ in policy.runner.feeds if name in tables and layout.leaves[p].shape[1:]), None
    )
    if path is None or not policy.knows_spaces or layout.leaves[path].keys != (path,):
        raise InputError(
            f"candidates are given, but the actions are fixed: {policy.spaces.action}. Leave them out, or give "
            "[spaces] candidate and max_candidates in place of action."
        )
    if not isinstance(observation, Mapping) or path in observation or "action_mask" in observation:
        raise InputError(
            f'With candidates, the observation must be a dict without "{path}" and "action_mask".'
        )
    leaf = layout.leaves[path]
    rows, table = _space_of(leaf.shape, leaf.dtype).read([candidates])[0], np.zeros(leaf.shape, leaf.dtype)
    table[: len(rows)] = rows
    mask = np.arange(len(table)) < len(rows)
    return {**observation, path: table, "action_mask": mask}, mask


@functools.lru_cache(16)
def _space_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Candidates:
    """Only its shape and its dtype are used."""
    return Candidates(gym.Box(0, 1, shape[1:], dtype.type), shape[0])


def refuse_actors(observation: Space | None, policy: Policy | None = None) -> None:
    """Raises if the space, or else the policy's, has candidates. Those are only for episodes of one step."""
    if observation is None and policy is not None:
        observation = policy.spaces.observation
    if observation is not None and Layout(observation).candidates:
        raise InputError(
            "spaces.candidate is for decide and POST /v1/decisions, and not for actors. For longer episodes, "
            "put the candidates in the observation with a mask, and set algorithm.network.candidates."
        )


def decisions_batch(spaces: Spaces, steps: Sequence[Step], **fields: Any) -> Batch:
    """`make_batch` for episodes of one step, whose final observations are only placeholders."""
    if (path := spaces.observations.candidates) is None:
        return make_batch(spaces, steps, [View(spaces.observations.zeros(len(steps)))], **fields)
    # Steps with different numbers of candidates cannot be stacked, so they are joined here into one of many rows.
    seen = {
        name: np.concatenate([step.observations[name] for step in steps])
        for name in steps[0].observations
        if name != path
    }
    finals = dict(seen)
    seen[path] = as_objects([step.observations[path][0] for step in steps])
    finals[path] = as_objects([seen[path][0][:0]] * len(steps))
    actions = np.concatenate([step.actions[""] for step in steps])
    joined = Step(seen, None, {"": actions}, actions, models=[(step.version, step.chooser) for step in steps])
    batch = make_batch(spaces, [joined], [View(finals)], **fields)
    if steps[0].distribution is not None:
        batch.samples, batch.log_probs = _draws(steps)
    return batch


def _draws(steps: Sequence[Any]) -> tuple[Array, Array]:
    """The steps' samples and log-probabilities. Those of one model with equally many candidates share a call."""
    samples = np.concatenate([step.samples for step in steps], dtype=np.float32)
    log_probs, groups = np.empty(len(steps), np.float32), collections.defaultdict(list)
    for row, step in enumerate(steps):
        groups[step.chooser, step.distribution.shape].append(row)
    for ((_, head, epsilon), _), rows in groups.items():
        distributions = np.concatenate([steps[row].distribution for row in rows])
        log_probs[rows] = head.log_prob(distributions, samples[rows], None, epsilon)
    return samples, log_probs
