"""Turns recorded trajectories into batches for the replay."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relayrl_core import (
    Batch,
    Columns,
    ConfigError,
    Head,
    InputError,
    Layout,
    Spaces,
    TableColumns,
    Trajectory,
    read_trajectories,
)
from relayrl_nets.arrays import Flags
from relayrl_nets.recorded_actions import ActionClipper


def read_batches(
    path: Path,
    spaces: Spaces,
    head: Head,
    key: str = "algorithm.replay_from",
    columns: TableColumns | None = None,
) -> Iterator[Batch]:
    """A batch for each trajectory, without a last step whose outcome never came. Errors name the config's `key`."""
    steps, clip = 0, ActionClipper(head)
    try:
        for number, trajectory in enumerate(read_trajectories(path, columns, spaces), 1):
            if not len(trajectory):
                continue
            try:
                batch = _to_batch(trajectory, spaces, head, clip).learnable()
            except InputError as cause:
                raise InputError(
                    f"{path}: trajectory {number}, of actor {trajectory.actor_id}, does not fit env. {cause} "
                    "Give trajectories that were recorded in this environment."
                ) from cause
            steps += len(batch)
            yield batch
        if not steps:
            raise InputError(f"{path} holds no step with a known outcome. Record some first.")
        clip.check_all()
    except InputError as cause:
        raise ConfigError(f"{key}: {cause}") from cause


def _to_batch(trajectory: Trajectory, spaces: Spaces, head: Head, clip: ActionClipper) -> Batch:
    rows, layout, raw = len(trajectory), spaces.observations, trajectory.raw_actions
    if not np.isfinite(trajectory.rewards).all():
        raise InputError("A reward is NaN or infinite.")
    observations = layout.many(
        _unflatten(trajectory.observations, layout) if raw else _sole_part(trajectory.observations, layout)
    )
    # Nothing is learned from a terminal observation, and some environments give one outside their space.
    observed = trajectory.final_observation is not None and not trajectory.terminated
    final = layout.one(_sole_part(trajectory.final_observation, layout, 0)) if observed else layout.zeros(1)

    masks = final_masks = None
    if head.logits:
        given = observations.get("action_mask") if trajectory.masks is None else trajectory.masks
        if given is not None:
            masks = head.read_masks(given, rows)
            head.check_masks(masks)
            last = final.get("action_mask") if trajectory.final_mask is None else trajectory.final_mask
            final_masks = np.ones((1, head.logits), bool) if last is None else head.read_masks(last, 1)
    actions = _decode(trajectory.actions, masks, head) if raw else spaces.actions.many(trajectory.actions)
    actions = clip(actions)
    options = head.encode(actions)[:, : len(head.choices)] + [group.start for group in head.groups]
    if masks is not None and not np.take_along_axis(masks, options.astype(np.intp), 1).all():
        raise InputError("An action is one that its mask forbids.")

    if path := layout.candidates:
        if (
            (actions[""] >= observations[path].shape[1]).any()
            or rows > 1
            or masks is not None
            or not trajectory.terminated
        ):
            raise InputError(
                "With candidates, it must be one finished step without a mask, whose action is among them."
            )
        observations[path], final[path] = (
            np.fromiter(a, object) for a in (observations[path], final[path][:, :0])
        )

    digest = hashlib.blake2b(trajectory.actor_id.encode(errors="replace"), digest_size=16).digest()
    stream = np.frombuffer(digest, np.uint8)[None]
    return Batch(
        spaces=spaces,
        observations=observations,
        masks=masks,
        actions=actions,
        rewards=trajectory.rewards,
        versions=trajectory.versions,
        lengths=np.array([rows]),
        terminated=np.array([trajectory.terminated]),
        truncated=np.array([trajectory.truncated]),
        observed=np.array([observed]),
        final_observations=final,
        final_masks=final_masks,
        actor_ids=stream,
        stream_ids=stream,
        episodes=np.array([trajectory.episode]),
        first_steps=np.array([trajectory.first_step]),
    )


def _sole_part(observations: Any, layout: Layout, batch_axes: int = 1) -> Any:
    """Under a wrapper that shows one part of a Dict alone, such as its image, the recorded part of that shape."""
    if not (layout.flat and isinstance(observations, dict)):
        return observations
    leaf = layout.leaves[""]
    fitting = [
        part
        for part in observations.values()
        if isinstance(part, np.ndarray) and (part.shape[batch_axes:], part.dtype) == (leaf.shape, leaf.dtype)
    ]
    if len(fitting) != 1:
        raise InputError(
            f"Its observations have the parts {', '.join(observations)}, but the space is {layout.space}. Recorded "
            'steps do not pass through wrappers: choose parts with "gymnasium.wrappers:FilterObservation" alone.'
        )
    return fitting[0]


def _unflatten(observations: Any, layout: Layout) -> Any:
    """The Rust crates record one tensor, often with a batch axis of 1."""
    sizes = [leaf.size for leaf in layout.leaves.values()]
    if not isinstance(observations, np.ndarray) or observations[0].size != sum(sizes):
        return observations
    parts = np.split(observations.reshape(len(observations), -1), np.cumsum(sizes)[:-1], axis=1)
    leaves = zip(layout.leaves.items(), parts, strict=True)
    return layout.nest({path: part.reshape(len(part), *leaf.shape) for (path, leaf), part in leaves})


def _decode(outputs: Any, masks: Flags | None, head: Head) -> Columns:
    """A model's raw outputs, as an actor decodes them: the highest allowed logit, and clipped parameters."""
    width = head.logits + head.parameters
    if not isinstance(outputs, np.ndarray) or outputs[0].size != width:
        raise InputError(f"Its actions are a model's outputs, and {head.actions.space} needs {width} a step.")
    values: Any = outputs.reshape(len(outputs), width).astype(np.float64)
    if np.isnan(values).any():
        raise InputError("An action is NaN.")
    # Such a model may itself mask with minus infinity.
    return head.assemble(head.sample(values.clip(-1e30, 1e30), masks, None), values[:, head.logits :])
