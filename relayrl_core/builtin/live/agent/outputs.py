"""Where an agent's experience goes: its sinks, its learner and its monitors."""

import collections
import contextlib
import time
from collections.abc import Callable, Sequence

import numpy as np

from relayrl_core import Config, Experience, Monitors, RecentMetrics, Sinks, Trajectory
from relayrl_core.builtin.live.activity.counters import Activity
from relayrl_core.builtin.live.agent.episode import Piece
from relayrl_core.builtin.live.agent.learner_client import LearnerClient
from relayrl_core.builtin.live.agent.routers import Delivery, Queue, Routers
from relayrl_core.builtin.live.agent.unfinished import Unfinished
from relayrl_core.builtin.live.link.outbox import Capacity, Outbox
from relayrl_core.builtin.live.memory import MemorySink
from relayrl_core.builtin.live.tables import AgentConfig


def _unpack(piece: Piece) -> list[Trajectory]:
    trajectories = [] if piece.routed else list(piece.batch().trajectories())
    piece.routed = True
    return trajectories


class Outputs:
    def __init__(self, config: Config) -> None:
        table, sinks = config[AgentConfig], Sinks(config)
        self.routers = Routers(sinks, table.routers)
        self._capacity = Capacity("sinks", lambda: table.buffer_size, table.when_full)
        self.memory = next((sink for sink in sinks.members if isinstance(sink, MemorySink)), None)
        # A server's sinks may share a folder with the agent's sinks, and a repeat is dropped only if it is cut
        # the same way. So beside a server, the agent's sinks must get the very pieces that the server gets.
        apart = not (table.learn and config.choice("transport")) or sinks.members == [self.memory]
        self.holds = bool(table.learn and sinks and apart)
        """Whether the sinks get whole episodes, although a learner gets them in pieces."""
        self.drafts = apart and any(hasattr(sink, "draft") for sink in sinks.members)
        """Whether unfinished episodes go to the sinks as drafts. With a server, the sinks get pieces instead."""
        self.unfinished = Unfinished(sinks)
        self.learner: LearnerClient | None = None
        self.monitors = Monitors()
        self.latencies: collections.deque[float] | None = None
        """The seconds that the last requests took. Requests are timed only if there are monitors."""
        self.activity: Activity | None = None
        """A server counts here what its agent does."""
        self.further_metrics: Callable[[], dict[str, float]] = dict
        """What a server shows the monitors, beside the agent's own metrics."""
        self._recent = RecentMetrics()
        self._steps = self._episodes = 0
        self._began = time.monotonic()

    def start_monitors(self, config: Config) -> None:
        """Not done in `__init__`: a monitor may need a folder or a port that the last `Outputs` still holds."""
        self.monitors = Monitors(config, "agent")
        self.latencies = collections.deque(maxlen=4096) if self.monitors else None
        if self.monitors:
            np.percentile([0.0], 50)  # The first call imports modules, which may fail at exit.

    def new_queue(self) -> Queue:
        """One actor's queue to the sinks."""
        return Outbox(self._capacity)

    def has_room(self, queue: Queue) -> bool:
        return queue.has_room() and (self.learner is None or self.learner.has_room())

    def make_room(self, queue: Queue, closing: Callable[[], bool]) -> None:
        """An actor that is `closing()` stops waiting for the learner."""
        self.routers.make_room(queue)
        if self.learner is not None:
            self.learner.make_room(closing)

    def put(self, queue: Queue, piece: Piece, last: bool = False) -> None:
        """An actor's `last` piece is taken even if there is no room."""
        if self.activity is not None and piece.to_learner:
            self.activity.add_steps(piece.spaces.actions, piece.steps, piece.episode_return, piece.label.tags)
        if self.routers.sinks and piece.to_sinks:
            if self.learner is None:  # A learner must not share arrays that the sinks' users may change.
                piece.compact()
            self.routers.put(queue, Delivery(lambda: _unpack(piece)), len(piece), last)
        if not piece.to_learner:  # Its steps are counted with the pieces that the learner got.
            return
        if self.learner is not None:
            self.learner.put(piece, last)
        self._steps += len(piece.rewards)  # `len(piece)` would let another thread in between read and write.
        if piece.episode_return is not None:
            self._episodes += 1
            self._recent.add(
                {"mean_return": [piece.episode_return], "mean_length": [piece.first_step + len(piece)]}
            )

    def count(self, decisions: int, rewards: Sequence[float]) -> None:
        """Counts decisions as episodes of one step. `rewards` is empty if a server matches the rewards."""
        self._steps += decisions
        self._episodes += decisions
        self._recent.add({"mean_return": rewards, "mean_length": [1] * len(rewards)})

    def count_experience(self, experience: Experience) -> None:
        self._steps += experience.steps
        self._episodes += len(experience.returns)
        self._recent.add({"mean_return": experience.returns, **experience.metrics})
        if self.activity is not None:
            self.activity.add_upload(experience)

    def metrics(self) -> dict[str, float]:
        learner, routers = self.learner, self.routers
        droppers = (self._capacity, self.memory, learner.capacity if learner else None)
        metrics = {
            "steps": self._steps,
            "episodes": self._episodes,
            "steps_per_second": self._steps / max(time.monotonic() - self._began, 1e-9),
            "routers": routers.count,
            "queue_depth": routers.depth + (learner.backlog if learner else 0),
            "dropped_steps": sum(part.dropped_steps for part in droppers if part),
        }
        metrics |= self._recent.means()
        if learner is not None:
            metrics = learner.metrics | metrics | {"refused_frames": learner.client.log_refusal.count}
        if self.latencies:
            median, slow = np.percentile(self.latencies.copy(), [50, 99])
            metrics |= {"latency_median_seconds": float(median), "latency_p99_seconds": float(slow)}
        return metrics

    def close(self) -> None:
        """Closes every output, even if one fails. If this raises, it can be called again."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.monitors.close)
            if self.learner is not None:
                stack.callback(self.learner.close)
            stack.callback(self.routers.close)
