"""Turns a trajectory into rows. Fields that the Rust layout has no column for go into `aux_data`."""

import functools
import json
import math
import time
import uuid
from typing import Any

import numpy as np

from relayrl_core import InputError, Trajectory
from relayrl_sink_files.rows import FORMAT, KINDS, TENSORS, Block, Tensor, write_aux
from relayrl_sink_files.structure import NATIVE, STORED_AS, pack, to_text

_LONGEST_SPACES = 4096  # Longer descriptions of spaces are left out, since every trajectory repeats them.


class Clock:
    """Nanoseconds that never repeat or go back. Readers order files by them."""

    def __init__(self) -> None:
        self._last = 0

    def __call__(self, after: int = 0) -> int:
        self._last = max(time.time_ns(), self._last + 1, after + 1)
        return self._last


@functools.lru_cache(1024)
def actor_uuid(actor_id: str) -> str:
    """Rust expects a UUID, and a UUID is safe in a file name. Any other id gets one made from it."""
    try:
        return str(uuid.UUID(actor_id))
    except ValueError:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(actor_id)))


def encode(trajectory: Trajectory, written: int) -> Block:
    try:
        return _block(trajectory, written)
    except (ValueError, TypeError, OverflowError) as cause:
        raise InputError(f"Trajectory {trajectory.id!r} cannot be stored: {cause}. Mend it first.") from cause


def _block(trajectory: Trajectory, written: int) -> Block:
    steps, actor, timestamp = len(trajectory), actor_uuid(trajectory.actor_id), int(trajectory.timestamp)
    rewards = [0.0, *np.asarray(trajectory.rewards, np.float32).tolist()]
    versions = np.asarray(trajectory.versions, np.int64).tolist()
    if np.shape(trajectory.rewards) != (steps,) or np.shape(versions) != (steps,):
        raise ValueError("it needs one reward and one version for each step")
    if not 0 <= timestamp < 2**64:
        raise ValueError(f"its timestamp, {timestamp}, is not in Unix seconds")
    head: dict[str, Any] = {
        "relayrl.format": FORMAT,
        "relayrl.id": str(trajectory.id),
        "relayrl.episode": int(trajectory.episode),
        "relayrl.first_step": int(trajectory.first_step),
        "relayrl.steps": steps,
        "relayrl.raw_actions": bool(trajectory.raw_actions),
        "relayrl.written": written,
    }
    if actor != trajectory.actor_id:
        head["relayrl.actor_id"] = str(trajectory.actor_id)
    if trajectory.agent is not None:
        head["relayrl.agent"] = str(trajectory.agent)
    if trajectory.spaces_json is not None and len(trajectory.spaces_json) <= _LONGEST_SPACES:
        head["relayrl.spaces"] = trajectory.spaces_json
    if trajectory.carry is not None:
        head["relayrl.carry"] = to_text(trajectory.carry)
    if trajectory.tags:
        head["relayrl.tags"] = json.dumps(dict(trajectory.tags), separators=(",", ":"))

    values = {"obs": trajectory.observations, "act": trajectory.actions, "mask": trajectory.masks}
    if values["mask"] is None:
        del values["mask"]
    packed = {}
    for name, value in values.items():
        outline, dtypes, data = pack(value, steps)
        # Leaves of one dtype stay numbers that Rust can use. Mixed ones can only be bytes.
        kind = STORED_AS[dtypes.pop()] if len(dtypes) == 1 else "I8"
        plain = outline[0] == "array"
        shape = outline[2] if plain else [data.shape[1] // np.dtype(KINDS[kind]).itemsize]
        if not (plain and steps and outline[1] in NATIVE):
            head[f"relayrl.{name}"] = json.dumps(outline, separators=(",", ":"))
        packed[name] = kind, tuple(shape), data.tobytes()
    backend = "Tch" if any(kind in ("U8", "Bf16") for kind, _, _ in packed.values()) else "NdArray"
    tensors = {
        name: Tensor(f"{backend}({kind})", shape, data) for name, (kind, shape, data) in packed.items()
    }

    # A trajectory of no steps still needs a row to say so.
    ended = bool(trajectory.terminated or trajectory.truncated)
    count = steps + (ended or not steps)
    extras: dict[int, dict[str, Any]] = {0: head}
    extras.setdefault(count - 1, {}).update(_ending(trajectory, rewards[-1], ended))
    own = _step_fields(trajectory, versions)
    aux = [f"{{{fields}}}" for fields in own] + [""] * (count - steps)
    for i, extra in extras.items():
        aux[i] = f"{write_aux(extra)[:-1]},{own[i]}}}" if i < steps else write_aux(extra)
    return Block(
        backend, actor, timestamp, steps, tuple(map(tensors.get, TENSORS)), rewards[:count], ended, aux
    )


def _step_fields(trajectory: Trajectory, versions: list[int]) -> list[str]:
    """Each step's own part of `aux_data`. A model's id is there only where it changes."""
    texts = {version: f'"relayrl.version":{{"I64":{version}}}' for version in set(versions)}
    fields = [texts[version] for version in versions]
    optional = trajectory.model_ids, trajectory.log_probs
    if any(each is not None and len(each) != len(fields) for each in optional):
        raise ValueError("it needs one model id and one log-probability for each step, or none")
    if trajectory.model_ids is not None:
        ids = np.asarray(trajectory.model_ids, str)
        for i in np.flatnonzero(np.r_[True, ids[1:] != ids[:-1]][: len(ids)]).tolist():
            fields[i] += f",{write_aux({'relayrl.model': str(ids[i])})[1:-1]}"
    if trajectory.log_probs is not None:
        fields = [
            f'{text},"relayrl.log_prob":{{"F64":{value:.8e}}}'
            if math.isfinite(value)
            else f'{text},"relayrl.log_prob":{{"String":"{value}"}}'
            for text, value in zip(fields, np.asarray(trajectory.log_probs, np.float32).tolist(), strict=True)
        ]
    return fields


def _ending(trajectory: Trajectory, last_reward: float, ended: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if ended:
        fields["relayrl.terminated"] = bool(trajectory.terminated)
        fields["truncated"] = bool(trajectory.truncated)
    else:
        # JSON has no number for NaN or infinity.
        fields["relayrl.last_reward"] = last_reward if math.isfinite(last_reward) else str(last_reward)
    if trajectory.final_observation is not None:
        fields["relayrl.final_observation"] = to_text(trajectory.final_observation)
    if trajectory.final_mask is not None:
        fields["relayrl.final_mask"] = to_text(trajectory.final_mask)
    return fields
