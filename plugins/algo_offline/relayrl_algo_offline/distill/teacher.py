"""Any model as a teacher: what it would have done at each of the student's steps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from relayrl_algo_offline.distill.teacher_inputs import TeacherInputs
from relayrl_core import (
    Batch,
    Columns,
    ConfigError,
    Floats,
    Head,
    ModelError,
    Policy,
    Spaces,
    load_model,
    make_backend,
    take_rows,
)

_MOST_STREAMS = 50_000
_ROWS_TOGETHER = 1024  # The activations of a whole rollout may not fit in memory.


def _any_observation(policy: Policy) -> Columns:
    """One row, with ones in place of floats, since zeros may leave a state as it is."""
    zeros = policy.spaces.observations.zeros(1)
    return {path: column + (column.dtype.kind == "f") for path, column in zeros.items()}


def _has_history(policy: Policy) -> bool:
    """Whether it is a model with `history` that has lost its metadata: its carry is a 1, the past and the action."""
    if policy.knows_spaces or not policy.runner.carry_size:
        return False
    step = policy.decide(_any_observation(policy), None, None)
    assert step.memory is not None
    carry, action = step.memory[0], np.concatenate([step.actions[path].ravel() for path in policy.head.spans])
    return (
        len(carry) > len(action) and carry[0] == 1 and np.allclose(carry[-len(action) :], action, atol=1e-6)
    )


class Teacher:
    """It watches the student's episodes, so a teacher that remembers has the student's past, and not its own."""

    def __init__(self, path: Path, keys: Sequence[str], spaces: Spaces) -> None:
        self._head, self._action = Head(spaces.actions), spaces.action
        self._going: dict[bytes, tuple[int, int, Any]] = {}
        """By stream: the episode and the step that are to come next, and what the teacher remembers by then."""
        try:
            self._model = load_model(path)
            self._inputs = TeacherInputs(self._model.policy, spaces.observation, keys)
            policy = self._open()
            policy.check_fits(self._inputs.space, self._action, "the environment has")
            self._policy = attrs.evolve(policy, has_history=True) if _has_history(policy) else policy
            self._hides_state = policy.has_state and self._changes_as_it_runs()
        except ModelError as cause:
            raise ConfigError(f"algorithm.teacher: {cause}") from cause

    def _open(self) -> Policy:
        return self._model.open(make_backend(None, self._model), self._action, self._inputs.space)

    def _changes_as_it_runs(self) -> bool:
        """Whether it is TorchScript that keeps a recurrent state inside itself, as Isaac Lab's exports do."""
        if self._model.metadata.model_type == "onnx":
            return False
        policy = self._open()
        first, second = (policy.decide(_any_observation(policy), None, None).output for _ in range(2))
        return not np.array_equal(first, second)

    def label(self, batch: Batch) -> Floats:
        """Its best action at each step, as `Head.encode` gives them."""
        seen = self._inputs.select(batch.observations)
        if self._hides_state:
            return self._with_a_session_each(batch, seen)
        if self._policy.runner.carry_size:
            return self._with_carries(batch, seen)
        spans = (slice(start, start + _ROWS_TOGETHER) for start in range(0, len(batch), _ROWS_TOGETHER))
        steps = (
            self._policy.decide(take_rows(seen, rows), take_rows(batch.masks, rows), None) for rows in spans
        )
        return np.concatenate([self._head.encode(step.actions) for step in steps])

    def _new_labels(self, batch: Batch) -> Floats:
        return np.empty((len(batch), len(self._head.choices) + self._head.parameters), np.float32)

    def _recall(self, batch: Batch, piece: int) -> Any:
        """What the teacher remembered when this trajectory began. None if no earlier piece led up to it."""
        *place, remembered = self._going.pop(batch.stream_ids[piece].tobytes(), (-1, -1, None))
        return remembered if place == [batch.episodes[piece], batch.first_steps[piece]] else None

    def _keep(self, batch: Batch, piece: int, remembered: Any) -> None:
        if not (batch.terminated[piece] or batch.truncated[piece]):
            place = int(batch.episodes[piece]), int(batch.first_steps[piece] + batch.lengths[piece])
            self._going[batch.stream_ids[piece].tobytes()] = (*place, remembered)
        if len(self._going) > _MOST_STREAMS:
            del self._going[next(iter(self._going))]

    def _with_carries(self, batch: Batch, seen: Columns) -> Floats:
        """Walks along many trajectories at once. Those of one stream take turns, since one may continue another."""
        policy, labels = self._policy, self._new_labels(batch)
        first_rows, waiting = batch.last_rows + 1 - batch.lengths, np.arange(len(batch.lengths))
        while len(waiting):
            _, places = np.unique(batch.stream_ids[waiting], return_index=True, axis=0)
            pieces, waiting = waiting[places], np.delete(waiting, places)
            memory = np.zeros((len(pieces), policy.memory_size), np.float32)
            for index, piece in enumerate(pieces):
                if (remembered := self._recall(batch, piece)) is not None:
                    memory[index] = remembered
            for time in range(batch.lengths[pieces].max()):
                going = batch.lengths[pieces] > time
                rows = first_rows[pieces[going]] + time
                step = policy.decide(take_rows(seen, rows), take_rows(batch.masks, rows), None, memory[going])
                policy.note_actions(step.memory, take_rows(batch.actions, rows))
                labels[rows], memory[going] = self._head.encode(step.actions), step.memory
            for index, piece in enumerate(pieces):
                self._keep(batch, piece, memory[index].copy())
        return labels

    def _with_a_session_each(self, batch: Batch, seen: Columns) -> Floats:
        """Nothing can read or reset the state, so each episode gets a fresh copy of the teacher."""
        labels = self._new_labels(batch)
        for piece, last in enumerate(batch.last_rows):
            policy = self._recall(batch, piece) or self._open()
            for row in range(last + 1 - batch.lengths[piece], last + 1):
                rows = slice(row, row + 1)
                step = policy.decide(take_rows(seen, rows), take_rows(batch.masks, rows), None)
                labels[rows] = self._head.encode(step.actions)
            self._keep(batch, piece, policy)
        return labels
