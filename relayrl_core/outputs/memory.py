"""The sink `memory`."""

import collections
import logging
import threading
from typing import Any

import attrs

from relayrl_core.config.fields import setting, within
from relayrl_core.data.trajectory import Trajectory

_log = logging.getLogger("relayrl")


@attrs.frozen(kw_only=True)
class MemoryConfig:
    capacity: int = setting(
        100_000, "The most trajectories to hold. Past it, the oldest are dropped.", within(1)
    )
    megabytes: float = setting(1024.0, "Likewise, the most that their arrays may take.", within(above=0))


def _bytes(value: Any) -> int:
    if isinstance(value, dict | tuple):
        return sum(map(_bytes, value.values() if isinstance(value, dict) else value))
    return 0 if value is None else int(value.nbytes)


class MemorySink:
    def __init__(self, config: MemoryConfig) -> None:
        self._config = config
        self._held: collections.deque[tuple[Trajectory, int]] = collections.deque()
        self._size = self._dropped = self.dropped_steps = 0
        self._lock = threading.Lock()

    def write(self, trajectory: Trajectory) -> None:
        size = _bytes((trajectory.observations, trajectory.actions, trajectory.masks)) + 12 * len(trajectory)
        with self._lock:
            self._held.append((trajectory, size))
            self._size += size
            while len(self._held) > self._config.capacity or self._size > self._config.megabytes * 2**20:
                oldest, size = self._held.popleft()
                self._size -= size
                self._dropped += 1
                self.dropped_steps += len(oldest)
                if self._dropped.bit_count() == 1:
                    _log.warning(
                        "The memory sink is full and has dropped its %d oldest trajectories. Raise its capacity "
                        "or megabytes, or empty it with get_trajectory_memory(clear=True).",
                        self._dropped,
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
        """What it holds stays readable."""
