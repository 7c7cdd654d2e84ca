"""Turns rows, ours or the Rust crates', back into trajectories."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from relayrl_core import Trajectory
from relayrl_sink_files.rows import KINDS, TENSORS, Row, check_format, damaged, kind_of, read_aux
from relayrl_sink_files.structure import Array, from_text, unpack

_log = logging.getLogger("relayrl.sink_files")


def stored_id(row: Row) -> str | None:
    """The id of the trajectory that starts at this row, if we wrote it."""
    aux = read_aux(row)
    if "relayrl.format" not in aux:
        return None
    check_format(aux["relayrl.format"], row.place)
    return str(_field(row, "id", str))


def split(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """The rows of each trajectory in turn."""
    group: list[Row] = []
    for row in rows:
        starts = stored_id(row) is not None
        # Rust may leave a row's actor out, and that does not start a trajectory.
        other_actor = group and row.actor_id not in ("", group[0].actor_id or row.actor_id)
        if group and (starts or group[-1].done or other_actor):
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def decode(rows: Sequence[Row], origin: str) -> Trajectory | None:
    """`origin` tells apart Rust trajectories whose rows are equal. None for a Rust episode with no action."""
    if (identity := stored_id(rows[0])) is None:
        return _decode_rust(rows, origin)
    try:
        return _decode_own(rows, identity)
    except (ValueError, TypeError, OverflowError, RecursionError) as cause:
        raise damaged(
            rows[0].place, f"the trajectory that starts here disagrees with its aux_data ({cause})"
        ) from cause


def _field(row: Row, key: str, kind: Any) -> Any:
    value = read_aux(row).get(f"relayrl.{key}")
    if not isinstance(value, kind):
        raise damaged(row.place, f"aux_data has no valid relayrl.{key}")
    return value


def _decode_own(rows: Sequence[Row], identity: str) -> Trajectory:
    first, last = rows[0], rows[-1]
    head, end, count = read_aux(first), read_aux(last), _field(first, "steps", int)
    closed = "relayrl.terminated" in end
    if len(rows) != count + (closed or not count) or not (closed or "relayrl.last_reward" in end):
        raise damaged(
            first.place, f"the trajectory of {count} steps that starts here has lost or gained rows"
        )
    if closed != last.done:
        raise damaged(last.place, "done disagrees with aux_data")
    steps = rows[:count]

    def column(name: str) -> Any:
        if (outline := head.get(f"relayrl.{name}")) is not None:
            return unpack(json.loads(outline), _joined(steps, name), count)
        return _stack(steps, name) if name != "mask" or any(row.mask for row in steps) else None

    def final(name: str) -> Any:
        try:
            return from_text(end[key]) if (key := f"relayrl.final_{name}") in end else None
        except (ValueError, TypeError) as cause:
            raise damaged(last.place, f"{key} in aux_data cannot be read") from cause

    versions, ids, log_probs = [], list[str](), []
    for row in steps:
        versions.append(_field(row, "version", int))
        if "relayrl.model" in head:
            ids.append(_field(row, "model", str) if "relayrl.model" in read_aux(row) else ids[-1])
        if "relayrl.log_prob" in head:
            log_probs.append(float(_field(row, "log_prob", int | float | str)))
    last_reward = last.reward if closed else float(_field(last, "last_reward", int | float | str))
    return Trajectory(
        id=identity,
        actor_id=str(head.get("relayrl.actor_id", first.actor_id)),
        episode=_field(first, "episode", int),
        first_step=_field(first, "first_step", int),
        observations=column("obs"),
        actions=column("act"),
        masks=column("mask"),
        rewards=_rewards(steps, last_reward),
        versions=np.array(versions, np.int64),
        log_probs=np.array(log_probs, np.float32) if log_probs else None,
        model_ids=np.array(ids) if ids else None,
        tags=dict(json.loads(head.get("relayrl.tags", "{}"))),
        agent=head.get("relayrl.agent"),
        spaces_json=_field(first, "spaces", str) if "relayrl.spaces" in head else None,
        carry=from_text(head["relayrl.carry"]) if "relayrl.carry" in head else None,
        terminated=end.get("relayrl.terminated") is True,
        truncated=closed and end.get("truncated") is True,
        final_observation=final("observation"),
        final_mask=final("mask"),
        raw_actions=_field(first, "raw_actions", bool),
        timestamp=first.timestamp,
    )


def _decode_rust(rows: Sequence[Row], origin: str) -> Trajectory | None:
    first, last = rows[0], rows[-1]
    digest = hashlib.blake2b(origin.encode(), digest_size=16)
    for row in rows:
        if any(key.startswith("relayrl.") for key in read_aux(row)):
            raise damaged(row.place, "its trajectory's first row is missing, or has another actor_id")
        digest.update(repr((row.actor_id, row.timestamp, row.reward, row.done)).encode())
        for tensor in row.tensors:
            digest.update(tensor.data if tensor else b"")
    closing = last.done and not any(last.tensors)
    steps = rows[:-1] if closing else rows
    if not steps:
        _log.warning(
            "%s ends an episode with no action (reward %g). It is passed over.", last.place, last.reward
        )
        return None
    truncated = last.done and read_aux(last).get("truncated") is True
    return Trajectory(
        id=digest.hexdigest(),
        actor_id=first.actor_id,
        observations=_stack(steps, "obs"),
        actions=_stack(steps, "act"),
        masks=_rust_masks(steps),
        rewards=_rewards(steps, last.reward if closing else 0.0),
        versions=np.full(len(steps), -1, np.int64),
        terminated=last.done and not truncated,
        truncated=truncated,
        raw_actions=True,
        timestamp=first.timestamp,
    )


def _rewards(steps: Sequence[Row], last: float) -> Array:
    """A row's reward belongs to the action before it. The first row's goes to the first action."""
    if not steps:
        return np.zeros(0, np.float32)
    rewards = np.array([*(row.reward for row in steps[1:]), last], np.float32)
    if steps[0].reward:
        rewards[0] += steps[0].reward
    return rewards


def _joined(steps: Sequence[Row], name: str) -> bytes:
    index, parts = TENSORS.index(name), []
    first = steps[0].tensors[index] if steps else None
    for row in steps:
        if (tensor := row.tensors[index]) is None or first is None:
            raise damaged(row.place, f"the {name} columns are empty")
        if tensor[:2] != first[:2]:
            raise damaged(
                row.place,
                f"{name} is {tensor.dtype} {list(tensor.shape)}, but it was {first.dtype} "
                f"{list(first.shape)} when the trajectory began",
            )
        parts.append(tensor.data)
    return b"".join(parts)


def _stack(steps: Sequence[Row], name: str) -> Array:
    data = _joined(steps, name)
    if not steps or (first := steps[0].tensors[TENSORS.index(name)]) is None:
        raise ValueError(f"{name} has no outline")
    kind = kind_of(first.dtype)
    values = np.frombuffer(data, KINDS[kind]).reshape(len(steps), *first.shape)
    # A bfloat16 is the upper half of a float32.
    return (values.astype(np.uint32) << 16).view(np.float32) if kind == "Bf16" else values.copy()


def _rust_masks(steps: Sequence[Row]) -> Array | None:
    """Rust's masks are numbers, and a step may lack one: it then allows everything."""
    masked = [i for i, row in enumerate(steps) if row.mask]
    if not masked:
        return None
    given = _stack([steps[i] for i in masked], "mask").reshape(len(masked), -1)
    masks = np.ones((len(steps), given.shape[1]), bool)
    masks[masked] = given != 0
    return masks
