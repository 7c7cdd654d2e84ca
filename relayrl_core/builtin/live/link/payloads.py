"""Experience and models as messages. Every message that arrives is checked before it is used."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relayrl_core import (
    Array,
    Batch,
    Experience,
    FrameError,
    Head,
    InputError,
    Label,
    Message,
    Metadata,
    Model,
    ModelError,
    Spaces,
    Task,
    all_finite,
    any_outside,
    is_episode_metric,
)
from relayrl_core.builtin.live.tags import LONGEST_TEXT, read_tags

_OPTIONAL = (
    ("masks", "final_masks"),
    ("samples", "log_probs"),
    ("model_ids",),
    ("labels",),
    ("carries", "final_carries"),
)


def experience_message(experience: Experience) -> Message:
    """An array is named for its policy's place in `policies`, its field and, if it has one, its leaf."""
    arrays: dict[str, Array] = {}
    fields: dict[str, Any] = {"policies": list(experience.batches), "steps": experience.steps}
    for index, batch in enumerate(experience.batches.values()):
        for name in Batch.step_fields + Batch.end_fields:
            if isinstance(value := getattr(batch, name), dict):
                for path, column in value.items():
                    if column.dtype != object:
                        arrays[f"{index}/{name}/{path}"] = column
                    elif name == "observations":  # Candidates, end to end. A final observation has none.
                        arrays[f"{index}/{name}/{path}"] = np.concatenate(column)
                        arrays[f"{index}/counts"] = np.array([len(rows) for rows in column], np.int64)
            elif name == "labels" and value is not None:
                places = {label: place for place, label in enumerate(dict.fromkeys(value.tolist()))}
                if places.keys() != {Label()}:
                    fields.setdefault("labels", {})[f"{index}/"] = [[k.agent, dict(k.tags)] for k in places]
                    arrays[f"{index}/labels"] = np.array([places[label] for label in value], np.int64)
            elif value is not None:
                arrays[f"{index}/{name}"] = value
    arrays["returns"] = np.array(experience.returns, np.float64)
    for name, values in experience.metrics.items():
        fields.setdefault("figures", {})[name] = list(values)
    if experience.decisions or experience.rewards:
        fields |= {"decisions": list(experience.decisions), "rewards": list(experience.rewards)}
    if experience.pinned:
        fields["pinned"] = list(experience.pinned)
    return Message("batch", fields, arrays)


def read_own_batch(message: Message, spaces: Spaces) -> Batch:
    """The one batch of a message that was stored here, and needs no checks."""
    fields: dict[str, Any] = {"observations": {}, "final_observations": {}, "actions": {}}
    for key, array in message.arrays.items():
        if key != "returns":
            name, *path = key.split("/", 2)[1:]
            (fields[name] if path else fields)[path[0] if path else name] = array
    if path_of_candidates := spaces.observations.candidates:
        _split_candidates(fields, path_of_candidates, fields.pop("counts"))
    table = message.fields.get("labels", {}).get("0/")
    fields["labels"] = _read_labels(table, fields.get("labels"), len(fields["lengths"]))
    return Batch(spaces=spaces, **fields)


def as_objects(arrays: Sequence[Array]) -> Array:
    """A column with one of these arrays in each row. `np.array` would join arrays of equal shape."""
    return np.fromiter(arrays, object, len(arrays))


def _split_candidates(fields: dict[str, Any], path: str, counts: Array) -> None:
    """Turns the candidates that lie end to end among a batch's `fields` into an array for each step."""
    rows, stops = fields["observations"][path], counts.cumsum().tolist()
    fields["observations"][path] = as_objects([rows[a:b] for a, b in itertools.pairwise([0, *stops])])
    fields["final_observations"][path] = as_objects([rows[:0]] * len(counts))


class Schema:
    """The arrays that one policy's batches must have."""

    def __init__(self, spaces: Spaces, state_size: int, carry_size: int = 0) -> None:
        self._spaces, self._head, self._carry_size = spaces, Head(spaces.actions), carry_size
        head = self._head
        rows: dict[str, tuple[Any, ...]] = {
            **dict.fromkeys(("masks", "final_masks"), (bool, head.logits)),
            **dict.fromkeys(("states", "final_states") if state_size else (), (np.float32, state_size)),
            **dict.fromkeys(("carries", "final_carries"), (np.float32, carry_size)),
            "samples": (np.float32, len(head.choices) + head.parameters),
            **dict.fromkeys(("log_probs", "rewards"), (np.float32,)),
            **dict.fromkeys(
                ("versions", "model_ids", "lengths", "episodes", "first_steps", "labels"), (np.int64,)
            ),
            **dict.fromkeys(("terminated", "truncated", "observed"), (bool,)),
            **dict.fromkeys(("actor_ids", "stream_ids"), (np.uint8, 16)),
        }
        self._columns: list[tuple[str, str, str | None, np.dtype[Any], tuple[int, ...], Any]] = [
            (name, name, None, np.dtype(dtype), tuple(shape), None) for name, (dtype, *shape) in rows.items()
        ]
        seen = spaces.observations
        for name, layout in (
            ("observations", seen),
            ("final_observations", seen),
            ("actions", spaces.actions),
        ):
            for path, leaf in layout.leaves.items():
                self._columns.append(
                    (f"{name}/{path}", name, path, leaf.dtype, leaf.shape, leaf.categories())
                )
        self._choices, self._zeros = np.array(head.choices), np.zeros(len(head.choices))
        # No sampled action is this unlikely: Gumbel noise stays under 40, and normal noise under 6 standard deviations.
        self._least_log_prob = -(80 + np.log(head.choices).sum() + 20 * head.parameters)
        self.step_bytes = sum(dtype.itemsize * math.prod(shape) for _, _, _, dtype, shape, _ in self._columns)
        """The most bytes that a step can take, which it does when it is a trajectory of its own."""
        self._columns = [each for each in self._columns if each[2] is None or each[2] != seen.candidates]

    def _read_candidates(
        self, arrays: Mapping[str, Array], prefix: str, fields: dict[str, Any], path: str
    ) -> None:
        leaf, steps = self._spaces.observations.leaves[path], len(fields["rewards"])
        rows, counts = arrays.get(f"{prefix}observations/{path}"), arrays.get(f"{prefix}counts")
        if counts is None or (counts.dtype, counts.shape) != (np.dtype(np.int64), (steps,)):
            raise FrameError("the batch is of other spaces: it does not count each step's candidates")
        if rows is None or (rows.dtype, rows.shape) != (leaf.dtype, (int(counts.sum()), *leaf.shape[1:])):
            raise FrameError(
                f"the batch is of other spaces: candidates are not {leaf.dtype} of shape {leaf.shape[1:]}"
            )
        if not all_finite(rows):
            raise FrameError("the batch holds a NaN or an infinity in its candidates")
        chosen = [fields["actions"][""], *([fields["samples"][:, 0]] if "samples" in fields else [])]
        if (counts > leaf.shape[0]).any() or any((each >= counts).any() for each in chosen):
            raise FrameError("the batch has too many candidates, or an action that is not among them")
        if (
            len(fields["lengths"]) != steps
            or not fields["terminated"].all()
            or fields["observed"].any()
            or "masks" in fields
        ):
            raise FrameError(
                "the batch is malformed: a step with candidates must be a whole episode, without a mask"
            )
        fields["observations"][path] = rows
        _split_candidates(fields, path, counts)

    def read(self, arrays: Mapping[str, Array], prefix: str, labels: Any = None) -> Batch:
        steps, ends = (
            arrays[prefix + name].size if prefix + name in arrays else 0 for name in ("rewards", "lengths")
        )
        absent = {name for pair in _OPTIONAL if prefix + pair[0] not in arrays for name in pair}
        # An actor with a model of its own may have carries of another size, which the learner cannot use.
        if np.shape(arrays.get(f"{prefix}carries", ()))[1:] != (self._carry_size,):
            absent |= {"carries", "final_carries"}
        fields: dict[str, Any] = {"observations": {}, "final_observations": {}, "actions": {}}
        for key, name, path, dtype, shape, categories in self._columns:
            if name in absent:
                continue
            array, rows = arrays.get(prefix + key), steps if name in Batch.step_fields else ends
            if array is None or array.dtype != dtype or array.shape != (rows, *shape):
                raise FrameError(
                    f"the batch is of other spaces: {key.rstrip('/')} is not {dtype} of shape {shape}"
                )
            if not all_finite(array):
                raise FrameError(f"the batch holds a NaN or an infinity in {key.rstrip('/')}")
            if categories is not None:
                # Nothing is learned from a terminal observation, and some lie outside their space.
                used = array[~fields["terminated"]] if name == "final_observations" else array
                if len(used) and any_outside(used.reshape(len(used), -1), *categories):
                    raise FrameError(f"the batch has {key.rstrip('/')} outside their space")
            if path is None:
                fields[name] = array
            else:
                fields[name][path] = array
        if candidates := self._spaces.observations.candidates:
            self._read_candidates(arrays, prefix, fields, candidates)
        fields["labels"] = _read_labels(labels, fields.get("labels"), ends)
        fields.setdefault("model_ids", np.zeros(steps, np.int64))
        batch = Batch(spaces=self._spaces, **fields)
        if batch.log_probs is not None and (lowest := batch.log_probs.min(initial=0)) < self._least_log_prob:
            raise FrameError(f"the batch has a log-probability of {lowest:g}, which no drawn action has")
        if fields["model_ids"].min(initial=0) < 0:
            raise FrameError("the batch is malformed: a model's id is negative")
        lengths = batch.lengths.tolist()
        if not lengths or min(lengths) < 1 or sum(lengths) != steps:
            raise FrameError("the batch is malformed: its trajectories' lengths do not add up to its steps")
        if batch.samples is not None and any_outside(
            batch.samples[:, : len(self._choices)], self._zeros, self._choices
        ):
            raise FrameError("the batch has samples outside their space")
        if batch.masks is not None and not self._head.allows_something(batch.masks):
            raise FrameError("the batch has a mask that allows nothing")
        return batch


def _read_labels(table: Any, places: Array | None, rows: int) -> Array:
    if places is None:
        return np.full(rows, Label(), object)
    try:
        labels = [Label(agent, read_tags(tags)) for agent, tags in table]
        if not all(label.agent is None or type(label.agent) is str for label in labels):
            raise ValueError("an agent's name is no text")
        return np.array(labels, object)[places]
    except (TypeError, ValueError, IndexError, InputError) as cause:
        raise FrameError(f"the batch is malformed: its tags cannot be read ({cause!s:.200})") from cause


def step_bytes(task: Task, carry_size: int = 0) -> int:
    return sum(Schema(spaces, task.state_size, carry_size).step_bytes for spaces in task.agents.values())


def steps_per_frame(limit: int, step_bytes: int) -> int:
    """How many steps surely fit in a frame."""
    return max((limit - (limit >> 3)) // step_bytes, 1)


def read_experience(message: Message, schemas: Mapping[str, Schema]) -> Experience:
    batches = {}
    for index, name in enumerate(message.field("policies", list)):
        if not isinstance(name, str) or name not in schemas:
            raise FrameError(f"the batch is for the policy {name!r:.60}, which the learner lacks")
        labels = tables.get(f"{index}/") if isinstance(tables := message.fields.get("labels"), dict) else None
        batches[name] = schemas[name].read(message.arrays, f"{index}/", labels)
    steps, returns = message.field("steps", int), message.arrays.get("returns")
    if not 0 <= steps <= sum(map(len, batches.values())):
        raise FrameError("the batch is malformed: it counts more steps than it holds")
    if returns is None or returns.ndim != 1 or returns.dtype != np.float64 or not all_finite(returns):
        raise FrameError("the batch is malformed: its returns are not finite numbers")
    figures = message.fields.get("figures", {})
    if not isinstance(figures, dict) or not all(
        is_episode_metric(name)
        and isinstance(values, list)
        and all(type(v) is float and abs(v) < 1e300 for v in values)
        for name, values in figures.items()
    ):
        raise FrameError("the batch is malformed: its episodes' metrics are not finite numbers by name")
    decisions, rewards = (_read_keyed(message, *each) for each in (("decisions", ()), ("rewards", (float,))))
    if "decisions" in message.fields and [(len(b), len(b.lengths)) for b in batches.values()] != (
        [(len(decisions),) * 2] if decisions else []
    ):
        raise FrameError(
            "the batch is malformed: it must have one key for each step, and each step on its own"
        )
    pinned = message.fields.get("pinned", [])
    if not isinstance(pinned, list) or not all(type(n) is int and 0 <= n < len(decisions) for n in pinned):
        raise FrameError("the batch is malformed: its pinned decisions are not among its decisions")
    return Experience(batches, steps, returns.tolist(), figures, decisions, rewards, pinned)


def _read_keyed(message: Message, name: str, further: tuple[type, ...]) -> list[Any]:
    rows = message.field(name, list) if "decisions" in message.fields else []
    for row in rows:
        if not (
            type(row) is list
            and tuple(map(type, row)) == (str, int, *further)
            and len(row[0]) <= LONGEST_TEXT
            and 0 <= row[1] < 2**63
            and all(abs(value) < 3.5e38 for value in row[2:])
        ):
            raise FrameError(f"the batch is malformed: its {name} cannot be read")
    return rows


def model_message(models: Mapping[str, Model], run: str, version: int, kind: str = "model") -> Message:
    metadata = {name: model.metadata.to_json() for name, model in models.items()}
    arrays = {
        str(index): np.frombuffer(model.snapshot().data, np.uint8)
        for index, model in enumerate(models.values())
    }
    return Message(kind, {"run": run, "version": version, "metadata": metadata}, arrays)


def seed_message(models: Mapping[str, Model]) -> Message:
    """A client's models, for an untrained learner to start from. Of their origins, only "from_data" goes along."""
    plain, clones = {}, []
    for name, model in models.items():
        if (meaning := model.metadata.meaning) is not None:
            clones += [name] if meaning.origin.get("from_data") else []
            plain[name] = model.with_origin({})
    message = model_message(plain, "", 0, "seed")
    message.fields["clones"] = clones
    return message


def read_seed(message: Message) -> dict[str, Model]:
    clones = message.field("clones", list)
    return {n: m.with_origin({"from_data": n in clones}) for n, m in read_models(message).items()}


def read_models(message: Message) -> dict[str, Model]:
    """The message's models. The caller must still open them, which checks the graphs and refuses external data."""
    models = {}
    for index, (name, fields) in enumerate(message.field("metadata", dict).items()):
        metadata, data = Metadata.from_json(fields), message.arrays.get(str(index))
        # TorchScript is code, and so is the name of an environment in `origin`.
        if metadata.model_type != "onnx" or metadata.meaning is None or data is None:
            raise ModelError("a model from the network must be ONNX, and give its spaces.")
        models[name] = Model(data.tobytes(), metadata, message.field("version", int)).with_origin({})
    if not models:
        raise ModelError("the message holds no model.")
    return models
