"""Any model as a teacher: what it would have done at each of the student's steps."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_core import (
    Batch,
    Columns,
    ConfigError,
    Floats,
    Head,
    Layout,
    ModelError,
    Policy,
    Space,
    Spaces,
    load_model,
    make_backend,
    take_rows,
)

_MOST_STREAMS = 50_000
_ROWS_TOGETHER = 1024  # The activations of a whole rollout may not fit in memory.


def _chosen_keys(space: Space, keys: Sequence[str]) -> Space:
    if not keys:
        return space
    if not isinstance(space, gym.Dict):
        raise ConfigError("algorithm.teacher_keys is set, but the observation is not a Dict. Remove it.")
    if missing := [key for key in keys if key not in space.spaces]:
        raise ConfigError(
            f'algorithm.teacher_keys names "{missing[0]}", which the observation lacks. '
            f"Use some of its keys: {', '.join(space.spaces)}."
        )
    return gym.Dict([(key, space[key]) for key in keys])


class Teacher:
    """It watches the student's episodes, so a teacher that remembers has the student's past, and not its own."""

    def __init__(self, path: Path, keys: Sequence[str], spaces: Spaces) -> None:
        self._head, self._action = Head(spaces.actions), spaces.action
        self._seen = _chosen_keys(spaces.observation, keys)
        self._sole_path: str | None = None
        self._joined: nets.Features | None = None
        self._going: dict[bytes, tuple[int, int, Any]] = {}
        """By stream: the episode and the step that are to come next, and what the teacher remembers by then."""
        try:
            self._model = load_model(path)
            if (own := self._model.policy.spaces.observations).flat and isinstance(self._seen, gym.Dict):
                self._make_one_input(own.leaves[""].shape, said=bool(keys))
            self._policy = self._open()
            self._policy.check_fits(self._seen, self._action, "the environment has")
            self._hides_state = self._policy.has_state and self._changes_as_it_runs()
        except ModelError as cause:
            raise ConfigError(f"algorithm.teacher: {cause}") from cause

    def _make_one_input(self, shape: tuple[int, ...], said: bool) -> None:
        """Gives the teacher the Dict's only leaf, or else all its leaves as Gymnasium's FlattenObservation would."""
        layout = Layout(self._seen)
        (path, leaf), *others = layout.leaves.items()
        if not others and leaf.shape == shape:
            self._sole_path, self._seen = path, leaf.space
            return
        self._joined = joined = nets.Features(layout)
        sizes = ", ".join(f"{path} ({span.stop - span.start})" for path, span in joined.spans().items())
        if shape != (joined.size,):
            raise ConfigError(
                f"algorithm.teacher takes one array of shape {shape}, but the observation has {joined.size} "
                f"numbers: {sizes}. List the keys that it takes, in their order, as algorithm.teacher_keys."
            )
        if not said:
            logging.getLogger("relayrl").warning(
                "The teacher takes one array, so it gets these end to end: %s. If it was trained with another "
                "order, set algorithm.teacher_keys.",
                sizes,
            )
        self._seen = gym.Box(-np.inf, np.inf, shape)

    def _open(self) -> Policy:
        return self._model.open(make_backend(None, self._model), self._action, self._seen)

    def _changes_as_it_runs(self) -> bool:
        """Whether it is TorchScript that keeps a recurrent state inside itself, as Isaac Lab's exports do."""
        if self._model.metadata.model_type == "onnx":
            return False
        policy = self._open()
        seen = {
            path: column + (column.dtype.kind == "f")
            for path, column in policy.spaces.observations.zeros(1).items()
        }
        first, second = (policy.decide(seen, None, None).output for _ in range(2))
        return not np.array_equal(first, second)

    def label(self, batch: Batch) -> Floats:
        """Its best action at each step, as `Head.encode` gives them."""
        seen = batch.observations
        if self._joined:
            seen = {"": self._joined.flatten(seen)}
        elif self._sole_path is not None:
            seen = {"": seen[self._sole_path]}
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
