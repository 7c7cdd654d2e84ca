"""A replay's column of stacked frames, in which each distinct frame is stored once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relayrl_core import ConfigError
from relayrl_nets.arrays import Array
from relayrl_nets.replay.ram import available_bytes, copy_releasing

_MOST_FRAMES, _LEAST_FRAME_BYTES = 16, 1024


def stack_axis(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int | None:
    """The axis along which an image may be several frames. Colours in (H, W, 3) are none."""
    if dtype != np.uint8 or len(shape) not in (3, 4):
        return None
    axis = 0 if len(shape) == 4 or shape[0] < shape[-1] else 2
    stacked = 1 < shape[axis] <= _MOST_FRAMES and (axis, shape[axis]) != (2, 3)
    return axis if stacked and np.prod(shape) >= shape[axis] * _LEAST_FRAME_BYTES else None


class Frames:
    """It is indexed by slots, as an array of [capacity, *shape] is. Frames are matched by their content."""

    def __init__(self, capacity: int, shape: tuple[int, ...], axis: int) -> None:
        self._axis = axis
        self._ids = np.full((capacity, shape[axis]), -1, np.int32)
        self._pool = np.zeros(
            (capacity + capacity // 16 + 2 * shape[axis], *np.delete(shape, axis)), np.uint8
        )
        self._users: list[int] = []
        self._free: list[int] = []
        self._known: dict[int, int] = {}

    def __getitem__(self, slots: Any) -> Array:
        stacks = self._pool[self._ids[slots]]
        return np.ascontiguousarray(np.moveaxis(stacks, -3, -1)) if self._axis else stacks

    def take(self, slots: Array, _axis: int) -> Array:
        return self[slots]

    def __setitem__(self, slots: Any, stacks: Array) -> None:
        stacks = np.moveaxis(stacks, -1, -3) if self._axis else stacks
        for slot, stack in zip(
            np.atleast_1d(slots).tolist(), stacks.reshape(-1, *stacks.shape[-self._pool.ndim :]), strict=True
        ):
            old = self._ids[slot].tolist()
            self._ids[slot] = [self._keep(frame) for frame in stack]
            for index in old if old[0] >= 0 else ():
                self._users[index] -= 1
                if not self._users[index]:
                    self._known.pop(hash(self._pool[index].tobytes()), None)
                    self._free.append(index)

    def _keep(self, frame: Array) -> int:
        index = self._known.get(key := hash(content := frame.tobytes()))
        if index is None or self._pool[index].tobytes() != content:
            if not self._free:
                self._free.append(len(self._users))
                self._users.append(0)
                self._reserve(len(self._users))
            self._known[key] = index = self._free.pop()
            self._pool[index] = frame
        self._users[index] += 1
        return index

    def _reserve(self, count: int) -> None:
        if count > len(self._pool):
            count += count // 8
            if (room := available_bytes()) is not None and (count - len(self._pool)) * self._pool[
                0
            ].nbytes > room:
                raise ConfigError(
                    "The images share too few frames to fit in memory. Lower algorithm.buffer_size."
                )
            self._pool.resize((count, *self._pool.shape[1:]), refcheck=False)

    def state(self, filled: int) -> dict[str, Array]:
        """Views, which last until the next frame comes."""
        return {"frames": self._pool[: len(self._users)], "frame_ids": self._ids[:filled]}

    def restore(self, arrays: Mapping[str, Array]) -> None:
        count, ids = len(arrays["frames"]), arrays["frame_ids"]
        self._reserve(count)
        copy_releasing(self._pool[:count], arrays["frames"])
        self._ids[:], self._ids[: len(ids)] = -1, ids
        self._users = np.bincount(ids[ids >= 0], minlength=count).tolist()
        self._free = [index for index, users in enumerate(self._users) if not users]
        self._known = {
            hash(self._pool[index].tobytes()): index for index, users in enumerate(self._users) if users
        }
