"""Steps environments for a learner that is elsewhere."""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any

import attrs

from relayrl_core.acting.collector import Collector, spawn_seeds, start_collector
from relayrl_core.acting.loading import make_backend
from relayrl_core.config.config import Config
from relayrl_core.config.tables import LinkConfig
from relayrl_core.environments.opening import open_environment
from relayrl_core.environments.schedules import Schedules
from relayrl_core.errors import RelayError
from relayrl_core.link.client import Client, one_at_a_time
from relayrl_core.link.payloads import step_bytes, steps_per_frame
from relayrl_core.link.sender import HEARTBEAT_SECONDS
from relayrl_core.link.wire import LOCAL_FRAME_LIMIT, Wire
from relayrl_core.outputs.monitors import Monitors
from relayrl_core.plugins.environment import Environment
from relayrl_core.plugins.transport import Endpoint
from relayrl_core.processes.children import ParentGone
from relayrl_core.processes.jobs import read_job
from relayrl_core.tracebacks import explain


def run_collector(job: bytes, endpoint: Endpoint) -> None:
    """Collects for the `Launcher` that was given `job`, until the run ends. It closes `endpoint`."""
    config = attrs.evolve(
        read_job(job)[0], link=LinkConfig(max_megabytes=LOCAL_FRAME_LIMIT >> 20, connect_seconds=600)
    )
    try:
        collect(config, lambda: endpoint, None, lambda: False)
    except (Exception, SystemExit) as cause:
        # A launcher passes on the text of a RelayError, and the whole traceback of anything else.
        if isinstance(cause, RelayError) or (text := explain(cause, besides=ParentGone)) is None:
            raise
        raise RelayError(text) from cause


def collect(
    config: Config,
    connect: Callable[[], Endpoint],
    steps: int | None,
    stopped: Callable[[], bool],
    opened: Callable[[Environment], object] = bool,
) -> dict[str, Any]:
    """Runs until `steps` are taken, the learner has enough, or `stopped()`; then until all is acknowledged."""
    wire = Wire(config.codecs, config.context())
    with (
        contextlib.closing(open_environment(config)) as env,
        contextlib.closing(Monitors(config, "collector")) as monitors,
    ):
        opened(env)
        # Collectors share one config, and must not share their episodes.
        backend, entropy = make_backend(config.agent.backend), secrets.randbits(64)
        schedules = Schedules(env, config.copies)
        collector = start_collector(env, backend, config.copies, config.run.seed, entropy)
        greeting = {"task": env.task.to_json(), "paced": True}
        client = Client(connect, wire, greeting, one_at_a_time, collector.use, config.link.connect_seconds)
        with contextlib.closing(client):
            try:
                client.wait(lambda: client.has_model or stopped(), patient=False)
                size, copies = step_bytes(env.task, collector.carry_size), config.copies.count

                def most(limit: int) -> int:  # A collection may overshoot by a step of each copy.
                    return max(steps_per_frame(limit, size) - copies, 1)

                if config.copies.schedules and (terms := client.sender.terms) and terms.progress:
                    schedules.advance(terms.progress)  # The first episodes too are those of this stage.
                    collector.reset(spawn_seeds(copies, config.run.seed, entropy))
                result = _take_steps(collector, client, monitors, schedules, steps or 2**63, most, stopped)
            finally:
                if client.failure is None:
                    # An outage is sat out, unless the user has asked to stop.
                    client.wait(lambda: not client.backlog or stopped())
            client.flush()  # Raises if the link has failed with steps unsent.
            return result


def _take_steps(
    collector: Collector,
    client: Client[Any],
    monitors: Monitors,
    schedules: Schedules,
    steps: int,
    most_steps: Callable[[int], int],
    stopped: Callable[[], bool],
) -> dict[str, Any]:
    sender, taken, episodes = client.sender, 0, 0
    while (terms := sender.terms) and not (terms.draining or stopped() or taken >= steps):
        schedules.advance(terms.progress)
        version, most = collector.version, most_steps(client.limit)
        try:
            collector.run(min(terms.steps, most, steps - taken), stopped)
        finally:
            if (experience := collector.take()).steps:
                client.put(experience)
        taken, episodes = taken + experience.steps, episodes + len(experience.returns)
        if monitors:
            monitors.record(
                taken, {"episodes": episodes, "model_version": version, "queue_depth": client.backlog}
            )
        ahead = max(terms.ahead, 1)
        client.wait(lambda ahead=ahead: client.backlog < ahead or stopped())  # type: ignore[misc]
        if not terms.ahead and terms.steps <= most:
            # The next model needs the other collectors' shares too, and one of them may have died.
            client.wait(lambda old=version: collector.version != old or stopped(), seconds=HEARTBEAT_SECONDS)  # type: ignore[misc]
    return {"steps": taken, "episodes": episodes}
