"""Decisions among candidates: from what a caller gives to an observation, and from steps to a batch."""

import collections
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_core import Array, Batch, InputError, Layout, Policy, Space, Spaces, Step, View, make_batch


def with_candidates(spaces: Spaces, observation: Any, candidates: Any, mask: Any) -> dict[str, Any]:
    """The whole observation of a decision. The space's `Layout` goes on to check its numbers."""
    if spaces.observations.candidates is None:
        raise InputError(
            f"candidates are given, but the actions are fixed: {spaces.action}. Leave them out, or give "
            "[spaces] candidate and max_candidates in place of action."
        )
    if candidates is None:
        raise InputError("candidates is missing. Give a row of features for each option.")
    if mask is not None:
        raise InputError("A decision with candidates takes no mask. Leave the forbidden candidates out.")
    return {"candidates": candidates, "observation": observation}


def refuse_actors(observation: Space | None, policy: Policy | None = None) -> None:
    """Raises if the space, or else the policy's, has candidates. Those are only for episodes of one step."""
    if observation is None and policy is not None:
        observation = policy.spaces.observation
    if observation is not None and Layout(observation).candidates:
        raise InputError(
            "spaces.candidate is for decide and POST /v1/decisions, and not for actors. For longer episodes, "
            "put the candidates in the observation with a mask, and set algorithm.network.candidates."
        )


def as_objects(arrays: Sequence[Array]) -> Array:
    """A column with one of these arrays in each row. `np.array` would join arrays of equal shape."""
    return np.fromiter(arrays, object, len(arrays))


def decisions_batch(spaces: Spaces, steps: Sequence[Step], **fields: Any) -> Batch:
    """`make_batch` for episodes of one step, whose final observations are only placeholders."""
    if (path := spaces.observations.candidates) is None:
        return make_batch(spaces, steps, [View(spaces.observations.zeros(len(steps)))], **fields)
    lists = as_objects([step.observations[path][0] for step in steps])
    listed = [
        attrs.evolve(step, observations={**step.observations, path: lists[row : row + 1]})
        for row, step in enumerate(steps)
    ]
    finals = {name: column.repeat(len(steps), 0) for name, column in listed[0].observations.items()}
    finals[path] = as_objects([lists[0][:0]] * len(steps))
    if steps[0].distribution is not None:
        fields["samples"], fields["log_probs"] = _draws(steps)
    return make_batch(spaces, listed, [View(finals)], log_probs=False, **fields)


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
