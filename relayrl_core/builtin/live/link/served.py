"""The messages of remote inference, and the server's checks on them.

A client sends `describe` and gets a `description`; then `ask`, and gets an `answer`. An `ask` names
the description's `form`, and gets a new description if the model no longer has that form. Anything
may get an `error`, or `wait` from a server with no model yet. A reply bears its request's `id`.
"""

import hashlib
import json
from collections.abc import Sequence

import attrs
import numpy as np

from relayrl_core import (
    Array,
    Columns,
    Flags,
    FrameError,
    Message,
    Metadata,
    ModelError,
    Policy,
    Port,
    all_finite,
    join_rows,
    take_rows,
)


@attrs.define(eq=False)
class Question:
    """A checked request."""

    id: str
    rows: int
    observations: Columns
    masks: Flags | None
    group: tuple[bool, int | None]
    """Whether the client wants the best action, and the masks' width or the number of candidates.

    Equal groups can share a model call.
    """
    carries: Array | None = None
    """A client keeps its own carries, so a request that comes twice, or to a new server, does no harm."""


class ServedModel:
    """One version of a model, as an inference server offers it. `learned` says that the version is a learner's."""

    def __init__(self, policy: Policy, metadata: Metadata, learned: bool) -> None:
        self._policy, self.version = policy, policy.version
        self._stamp = {"version": policy.version, "epsilon": policy.epsilon, "model": policy.model_id}
        runner, layout = policy.runner, policy.spaces.observations
        self._feeds = [
            (path, f"observations/{path}", dtype, layout.leaves[path].shape)
            for path, _, dtype in runner.feeds
        ]
        if metadata.meaning is not None:
            metadata = attrs.evolve(metadata, meaning=attrs.evolve(metadata.meaning, origin={}, epsilon=0.0))
        self._sample, self._candidates = policy.tried, layout.candidates
        # The server takes any number of rows, even if the graph does not, so the described ports have a free
        # batch axis.
        dtypes = {port.name: port.dtype for port in runner.session.inputs}
        inputs = [[name, dtypes[name], layout.leaves[path].shape] for path, name, _ in runner.feeds]
        if runner.carry_size:
            inputs.append(["carry", "float32", (runner.carry_size,)])
        self._description = {
            "metadata": attrs.evolve(metadata, model_file="model").to_json(),
            "inputs": inputs,
            "takes_mask": runner.mask_port is not None,
            "learned": learned,
        }
        shapes = [(name, array.dtype.str, array.shape) for name, array in self._sample.items()]
        self._form = hashlib.sha256(json.dumps([self._description, shapes]).encode()).hexdigest()[:16]

    def read(self, request: Message) -> Question | Message:
        """A question for `answer`, or the reply to a request that needs no model call. Raises `InputError`."""
        if request.kind not in ("ask", "describe"):
            raise FrameError(f"the message is of an unknown kind, {request.kind!r:.40}")
        name = request.field("id", str)
        if request.kind == "describe" or request.field("form", str) != self._form:
            fields = {"id": name, "form": self._form, **self._stamp, **self._description}
            return Message("description", fields, {f"output/{n}": a for n, a in self._sample.items()})
        observations, rows, count = {}, 0, None
        for path, key, dtype, shape in self._feeds:
            array = request.arrays.get(key)
            if array is not None and path == self._candidates and array.ndim == len(shape) + 1:
                count = min(max(array.shape[1], 1), shape[0])
                shape = (count, *shape[1:])
            if array is None or array.dtype != dtype or not array.ndim or array.shape[1:] != shape:
                raise FrameError(f"{key.rstrip('/')} must be rows of {dtype} of shape {shape}")
            if not (rows := rows or len(array)) or len(array) != rows:
                raise FrameError("the observations have no rows, or parts with unequal numbers of them")
            if not all_finite(array):
                raise FrameError(f"{key.rstrip('/')} hold a NaN or an infinity")
            observations[path] = array
        masks = request.arrays.get("masks")
        if masks is not None and (masks.dtype != bool or masks.ndim != 2 or len(masks) != rows):
            raise FrameError("the masks must be booleans, with a row for each observation")
        group = (request.field("best", bool), count if masks is None else masks.shape[1])
        if count and masks is not None:
            raise FrameError("a request with candidates takes no masks")
        carries, size = None, self._policy.runner.carry_size
        if size:
            carries = request.arrays.get("carry")
            if (
                carries is None
                or (carries.dtype, carries.shape) != (np.dtype(np.float32), (rows, size))
                or not all_finite(carries)
            ):
                raise FrameError(f"the carry must be {size} finite float32 numbers for each observation")
        return Question(name, rows, observations, masks, group, carries)

    def answer(self, questions: Sequence[Question], max_batch: int) -> list[Message]:
        """Answers questions of one group, `max_batch` rows to a model call. Raises `ModelError`."""
        policy, first = self._policy, questions[0]
        names = policy.outputs(first.group[0])
        carries = join_rows([question.carries for question in questions])
        observations, masks, rows = first.observations, first.masks, first.rows
        if len(questions) > 1:
            observations = join_rows([question.observations for question in questions])
            masks = join_rows([question.masks for question in questions])
            rows = sum(question.rows for question in questions)
        if rows <= max_batch:
            results = policy.runner.run(names, observations, masks, carries)
        else:
            parts = [
                policy.runner.run(names, *take_rows((observations, masks, carries), part))
                for part in (slice(start, start + max_batch) for start in range(0, rows, max_batch))
            ]
            results = [np.concatenate(column) for column in zip(*parts, strict=True)]
        if any(result.shape[:1] != (rows,) for result in results):
            raise ModelError("The model does not return one row for each observation.")
        keyed, replies, start = [(f"output/{n}", r) for n, r in zip(names, results, strict=True)], [], 0
        for question in questions:
            arrays = {key: result[start : start + question.rows] for key, result in keyed}
            replies.append(Message("answer", {"id": question.id, **self._stamp}, arrays))
            start += question.rows
        return replies


class Description:
    """A served model, as its client knows it.

    A description also serves as a backend and a session: opening a policy runs its model on zeros, and the server
    sends those results along. So a client makes the checks that it would make on a local model.
    """

    is_adapted = True  # The server has already given any recurrent state the name `carry`.

    def __init__(self, message: Message) -> None:
        self.form, self.learned = message.field("form", str), message.field("learned", bool)
        self.metadata = Metadata.from_json(message.fields.get("metadata"))
        self._takes_mask = message.field("takes_mask", bool)
        self._sample = {key.removeprefix("output/"): array for key, array in message.arrays.items()}
        self.outputs = [Port(name, self.metadata.output_dtype, None) for name in self._sample]
        try:
            self.inputs = [
                Port(str(name), str(dtype), (None, *map(int, shape)))
                for name, dtype, shape in message.field("inputs", list)
            ]
        except (TypeError, ValueError, OverflowError) as cause:
            raise FrameError("the description's inputs are malformed") from cause
        if any(array.shape[:1] != (1,) for array in self._sample.values()):
            raise FrameError("the description's outputs are malformed")

    def open(self, *_: object) -> "Description":
        return self

    def run(self, outputs: list[str], inputs: dict[str, Array]) -> Sequence[Array]:
        return [self._sample[name] for name in outputs]

    def ask(
        self,
        policy: Policy,
        observations: Columns,
        masks: Flags | None,
        best: bool,
        carries: Array | None = None,
    ) -> Message:
        arrays = {
            f"observations/{path}": observations[path].astype(dtype, copy=False)
            for path, _, dtype in policy.runner.feeds
        }
        if masks is not None and self._takes_mask:
            arrays["masks"] = masks
        if carries is not None:
            arrays["carry"] = carries
        return Message("ask", {"form": self.form, "best": best}, arrays)

    def read(
        self, answer: Message, outputs: list[str], rows: int, candidates: int | None = None
    ) -> list[Array]:
        """With a number of `candidates`, the outputs that have a column for each candidate have that many."""
        results = []
        for name in outputs:
            array, sample = answer.arrays.get(f"output/{name}"), self._sample[name]
            sample = sample[:, :candidates] if sample.ndim > 1 else sample
            if array is None or array.dtype != sample.dtype or array.shape != (rows, *sample.shape[1:]):
                raise FrameError(f'the inference server\'s output "{name}" is not as it described it')
            results.append(array.copy())
        return results
