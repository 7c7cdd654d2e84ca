"""The sink `memory`."""

import collections
import threading
from typing import Any

from relayrl_core import ThrottledLog, Trajectory
from relayrl_core.builtin.live.tables import MemoryConfig


def _bytes(value: Any) -> int:
    if isinstance(value, dict | tuple):
        return sum(map(_bytes, value.values() if isinstance(value, dict) else value))
    return 0 if value is None else int(value.nbytes)


class MemorySink:
    def __init__(self, config: MemoryConfig) -> None:
        self._config = config
        self._held: collections.deque[tuple[Trajectory, int]] = collections.deque()
        self._size = self.dropped_steps = 0
        self._warn = ThrottledLog()
        self._lock = threading.Lock()

    def write(self, trajectory: Trajectory) -> None:
        size = _bytes((trajectory.observations, trajectory.actions, trajectory.masks)) + 12 * len(trajectory)
        with self._lock:
            self._held.append((trajectory, size))
            self._size += size
            while len(self._held) > self._config.capacity or self._size > self._config.megabytes * 2**20:
                oldest, size = self._held.popleft()
                self._size -= size
                self.dropped_steps += len(oldest)
                self._warn(
                    "The memory sink is full and has dropped its oldest trajectory. Raise its capacity "
                    "or megabytes, or empty it with get_trajectory_memory(clear=True)."
                )

    def read(self, clear: bool) -> dict[str, list[Trajectory]]:
        by_actor: dict[str, list[Trajectory]] = {}
        with self._lock:
            for trajectory, _ in self._held:
                by_actor.setdefault(trajectory.actor_id, []).append(trajectory)
            if clear:
                self._held.clear()
                self._size = 0
        return by_actor

    def flush(self) -> None:
        """There is nowhere to flush to."""

    def close(self) -> None:
        """The stored trajectories stay readable."""
