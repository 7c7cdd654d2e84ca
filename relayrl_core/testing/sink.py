"""The tests that every sink must pass."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs
import numpy as np
import pytest

from relayrl_core.config.structure import plain
from relayrl_core.data.trajectory import Trajectory
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.sink import Sink

_Build = Callable[[Context], Sink]
_Read = Callable[[], Iterable[Trajectory]]


def _trajectory(number: int, steps: int = 3, **changes: Any) -> Trajectory:
    rng = np.random.default_rng(number)
    trajectory = Trajectory(
        id=f"{1:032x}-{number}-0",
        actor_id="00000000-0000-4000-8000-000000000001",
        episode=number,
        observations=rng.standard_normal((steps, 4), np.float32),
        actions=rng.integers(2, size=steps),
        rewards=rng.standard_normal(steps, np.float32),
        versions=np.arange(steps),
        terminated=True,
        final_observation=rng.standard_normal(4, np.float32),
    )
    return attrs.evolve(trajectory, **changes)


_OPTIONAL = ("timestamp", "log_probs", "model_ids", "tags", "agent", "carry")
"""The fields that a sink need not store."""


def _contents(trajectories: Iterable[Trajectory]) -> list[dict[str, Any]]:
    """As lists and numbers, so that a sink need not keep dtypes, nor tell a tuple from a list."""
    ordered = sorted(trajectories, key=lambda trajectory: trajectory.id)
    return [plain(attrs.asdict(each, recurse=False)) | dict.fromkeys(_OPTIONAL) for each in ordered]


_UNUSUAL: dict[str, dict[str, Any]] = {
    "one step": {"steps": 1},
    "truncated": {"terminated": False, "truncated": True},
    "cut": {"terminated": False, "first_step": 7},
    "no outcome": {"terminated": False, "final_observation": None},
    "masks": {"masks": np.eye(3, 2, dtype=bool), "final_mask": np.array([False, True])},
    "continuous": {"actions": np.full((3, 2), 0.1, np.float32)},
    "nested": {
        "observations": {"eye": np.ones((3, 2, 2), np.uint8), "pair": (np.arange(3), np.ones((3, 1)))},
        "final_observation": {"eye": np.zeros((2, 2), np.uint8), "pair": (np.int64(3), np.zeros(1))},
    },
}


class SinkSuite:
    """Inherit it in a class named `Test...`, and give that the fixtures `build_sink` and `read_back`.

    `build_sink` is a function from a `Context` to a `Sink`. Within a test, all its sinks store to
    one place, which starts empty. `read_back()` gives that place's trajectories, as another process
    would find them, in any order.
    """

    def test_what_was_flushed_is_stored_without_a_close(self, build_sink: _Build, read_back: _Read) -> None:
        written = []
        with contextlib.closing(build_sink(Context())) as sink:
            for number in range(3):
                written.append(_trajectory(number))
                sink.write(written[-1])
                sink.flush()
                assert _contents(read_back()) == _contents(written)

    @pytest.mark.parametrize("kind", _UNUSUAL)
    def test_closing_stores_any_trajectory_whole(
        self, build_sink: _Build, read_back: _Read, kind: str
    ) -> None:
        written = [_trajectory(0), _trajectory(1, **_UNUSUAL[kind])]
        with contextlib.closing(build_sink(Context())) as sink:
            for trajectory in written:
                sink.write(trajectory)
        assert _contents(read_back()) == _contents([_trajectory(0), _trajectory(1, **_UNUSUAL[kind])])

    def test_a_restart_loses_nothing_and_may_bring_a_repeat(
        self, build_sink: _Build, read_back: _Read
    ) -> None:
        for numbers in ([0, 1], [], [1, 2]):
            with contextlib.closing(build_sink(Context())) as sink:
                sink.flush()
                for number in numbers:
                    sink.write(_trajectory(number))
        # A sink may store a repeat or pass over it.
        once = {trajectory.id: trajectory for trajectory in read_back()}
        assert _contents(once.values()) == _contents(map(_trajectory, range(3)))

    def test_calls_may_come_from_another_thread(self, build_sink: _Build, read_back: _Read) -> None:
        with contextlib.closing(build_sink(Context())) as sink, ThreadPoolExecutor(1) as pool:
            pool.submit(sink.write, _trajectory(0)).result()
            pool.submit(sink.flush).result()
        assert _contents(read_back()) == _contents([_trajectory(0)])
