"""The learner's side: keeps the collectors' actors alive, and is the `Endpoint` for their frames."""

import contextlib
import itertools
import logging
import threading
import time
from typing import Any

import attrs
import ray
from ray.exceptions import RayError

from relayrl_core import Bytes, ConfigError, Endpoint, Inbox, RelayError
from relayrl_launcher_ray.actor import CollectorActor
from relayrl_launcher_ray.config import RayConfig
from relayrl_launcher_ray.joining import joined

_MOST_DEATHS, _WITHIN_SECONDS = 5, 120.0
_SECONDS_TO_END = 5.0
_SHARED_BYTES = 100_000  # Ray would store a copy of a larger argument for each call.
_log = logging.getLogger("relayrl")


@attrs.define(eq=False)
class _Collector:
    peer: bytes
    actor: Any
    deaths: list[float]
    """When the collectors that this one replaces died."""
    sent: int = 0
    has_started: bool = False


class CollectorPool:
    """One call of `take` is always pending on each actor. It brings frames, the ending, or news of a death.

    Ray's own restarts stay off: they would not run the job again, and would hide how often it dies.
    """

    def __init__(self, config: RayConfig, job: bytes, count: int) -> None:
        self._config, self._job = config, job
        self._inbox = Inbox()
        self.receive, self.wake = self._inbox.receive, self._inbox.wake
        self._collectors: dict[bytes, _Collector] = {}
        self._pending: dict[Any, _Collector] = {}
        self._serials, self._closed = itertools.count(), threading.Event()
        self._shared: tuple[bytes, Any] = (b"", None)
        with contextlib.ExitStack() as stack:
            stack.enter_context(joined(config.address, count * config.cpus, "collectors.address"))
            stack.callback(self._kill_all)
            if (cpus := ray.cluster_resources().get("CPU", 0)) < count * config.cpus:
                _log.warning(
                    "The collectors need %g CPUs and the Ray cluster has %g. Some wait until it grows.",
                    count * config.cpus,
                    cpus,
                )
            self._actor_class: Any = ray.remote(CollectorActor)
            for _ in range(count):
                self._start([])
            self._thread = threading.Thread(target=self._run, name="relayrl-ray", daemon=True)
            self._thread.start()
            self._cleanup = stack.pop_all()

    def _start(self, deaths: list[float]) -> None:
        # `run` and `take` each hold a thread, which leaves one for `deliver` and `stop`.
        actor = self._actor_class.options(
            num_cpus=self._config.cpus, max_concurrency=3, scheduling_strategy="SPREAD"
        ).remote()
        collector = _Collector(b"%d" % next(self._serials), actor, deaths)
        self._collectors[collector.peer] = self._pending[actor.take.remote()] = collector
        self._pending[actor.run.remote(self._job)] = collector  # Watched only to learn of a death.

    def _run(self) -> None:
        try:
            self._listen()
        except Exception as cause:
            self._inbox.fail(cause if isinstance(cause, RelayError) else RelayError(f"Ray failed: {cause}"))
        # Once the pool closes, the collectors that are left get a moment to close their environments.
        self._closed.wait()
        deadline = time.monotonic() + _SECONDS_TO_END
        with contextlib.suppress(RayError):
            for collector in self._collectors.values():
                collector.actor.stop.remote()
            while self._running and time.monotonic() < deadline:
                with contextlib.suppress(RelayError):
                    self._handle_finished_calls()

    @property
    def _running(self) -> bool:
        return any(collector.has_started for collector in self._collectors.values())

    def _listen(self) -> None:
        last_running = time.monotonic()
        while self._pending and not self._closed.is_set():
            self._handle_finished_calls()
            if self._running:
                last_running = time.monotonic()
            elif time.monotonic() > last_running + self._config.start_seconds:
                raise RelayError(
                    f"Ray has started no collector in {self._config.start_seconds:g} s. Each needs "
                    f"{self._config.cpus:g} free CPUs on one node. Add nodes, lower collectors.cpus, "
                    "or raise collectors.start_seconds."
                )

    def _handle_finished_calls(self) -> None:
        calls = list(self._pending)
        if not ray.wait(calls, timeout=0.1)[0]:
            return
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
            if (collector := self._pending.pop(call)).peer not in self._collectors:
                continue
            try:
                if (items := ray.get(call)) is None:
                    continue
            except RayError as cause:
                self._replace(collector, cause)
                continue
            collector.has_started = True
            ending = items.pop() if isinstance(items[-1], tuple) else None
            for frame in items:
                self._inbox.put(frame, collector.peer)
            if ending is None:
                self._pending[collector.actor.take.remote()] = collector
                continue
            self._release(collector)
            is_input, text, traceback = ending
            if text:
                remote = RuntimeError(f"In the collector:\n{traceback}")
                raise (ConfigError if is_input else RelayError)(f"The collector stopped: {text}") from remote

    def _replace(self, collector: _Collector, cause: RayError) -> None:
        self._release(collector)
        if self._closed.is_set():
            return
        now = time.monotonic()
        deaths = [*(when for when in collector.deaths if now - when < _WITHIN_SECONDS), now]
        if len(deaths) >= _MOST_DEATHS:
            raise RelayError(
                f"The collector died {len(deaths)} times, and is not replaced. Ray says: {cause}"
            )
        _log.warning("The collector died, and is replaced.")
        self._start(deaths)

    def _release(self, collector: _Collector) -> None:
        self._collectors.pop(collector.peer, None)
        ray.kill(collector.actor)

    def _kill_all(self) -> None:
        for collector in list(self._collectors.values()):
            self._release(collector)

    def send(self, frame: Bytes, peer: bytes = b"") -> None:
        if (collector := self._collectors.get(peer)) is None:
            return
        argument: Any = bytes(frame)
        if len(argument) >= _SHARED_BYTES:
            # Every collector gets the same model, and each node then fetches it once.
            if self._shared[0] is not argument:
                self._shared = (argument, ray.put(argument))
            argument = self._shared[1]
        collector.actor.deliver.remote(collector.sent, argument)
        collector.sent += 1

    def close(self) -> None:
        self._closed.set()
        with self._cleanup:
            self._thread.join(2 * _SECONDS_TO_END)


@attrs.frozen
class RayLauncher:
    _config: RayConfig

    def launch(self, job: bytes, count: int) -> Endpoint:
        return CollectorPool(self._config, job, count)
