"""The steps that wait for an on-policy learner's next update, in the form that a checkpoint holds."""

from collections.abc import Mapping
from typing import Any

from relayrl_core.data.arrays import Array
from relayrl_core.data.batch import Batch, Experience
from relayrl_core.link.payloads import experience_message, read_own_batch
from relayrl_core.link.wire import Message
from relayrl_core.model.model import Model


def pack_rollout(rollout: Experience) -> tuple[dict[str, Any], dict[str, Array]]:
    """Values for JSON, and arrays."""
    messages = [experience_message(Experience({name: b}, 0)) for name, b in rollout.batches.items()]
    arrays = {f"{n}:{key}": array for n, each in enumerate(messages) for key, array in each.arrays.items()}
    return {"steps": rollout.steps, "batches": [each.fields for each in messages]}, arrays


def unpack_rollout(
    values: Mapping[str, Any], arrays: Mapping[str, Array], models: Mapping[str, Model]
) -> Experience:
    batches: dict[str, Batch] = {}
    for n, fields in enumerate(values["batches"]):
        own = {key.removeprefix(f"{n}:"): array for key, array in arrays.items() if key.startswith(f"{n}:")}
        (name,) = fields["policies"]
        meaning = models[name].metadata.meaning
        assert meaning is not None
        batches[name] = read_own_batch(Message("batch", fields, own), meaning.spaces)
    return Experience(batches, values["steps"])
