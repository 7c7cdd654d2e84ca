"""Steps environments for a learner that is elsewhere."""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any

from relayrl_core import (
    LOCAL_WIRE,
    Collector,
    Config,
    Endpoint,
    Environment,
    Monitors,
    ParentGone,
    Pool,
    RelayError,
    Schedules,
    Wire,
    explain,
    make_backend,
    open_environment,
    read_job,
    spawn_seeds,
    wrap_environment,
)
from relayrl_core.builtin.live.link.client import Client, one_at_a_time
from relayrl_core.builtin.live.link.payloads import step_bytes, steps_per_frame
from relayrl_core.builtin.live.link.sender import HEARTBEAT_SECONDS
from relayrl_core.builtin.live.tables import LinkConfig


def run_collector(job: bytes, endpoint: Endpoint) -> None:
    """Collects for the `Launcher` that was given `job`, until the run ends. Then closes `endpoint`."""
    config = read_job(job)[0].changed(LinkConfig, max_megabytes=LOCAL_WIRE.limit >> 20, connect_seconds=600)
    try:
        collect_over(config, lambda: endpoint, None, lambda: False)
    except (Exception, SystemExit) as cause:
        # A launcher passes on the text of a RelayError, and the whole traceback of anything else.
        if isinstance(cause, RelayError) or (text := explain(cause, besides=ParentGone)) is None:
            raise
        raise RelayError(text) from cause


def collect_over(
    config: Config,
    connect: Callable[[], Endpoint],
    steps: int | None,
    stopped: Callable[[], bool],
    opened: Callable[[Environment], object] = bool,
) -> dict[str, Any]:
    """Runs until `steps` are taken, the learner has enough, or `stopped()`; then until all is acknowledged."""
    wire = Wire.of(config)
    with (
        contextlib.closing(open_environment(config)) as env,
        contextlib.closing(Monitors(config, "collector")) as monitors,
    ):
        opened(env)
        # Collectors share one config, and must not share their episodes.
        backend, entropy = make_backend(config.backend), secrets.randbits(64)
        schedules = Schedules(env, config.copies)
        pool: Pool = {}
        played = wrap_environment(env, config, pool, entropy)
        collector = Collector.start(played, backend, config.copies, config.run.seed, entropy)
        self_play = config.context().self_play
        greeting = {"task": env.task.to_json(), "paced": True, "self_play": self_play}
        client = Client(
            connect, wire, greeting, one_at_a_time, collector.use, config[LinkConfig].connect_seconds, pool
        )
        with contextlib.closing(client):
            try:
                client.wait(
                    lambda: (client.has_model and (pool or not self_play)) or stopped(), patient=False
                )
                size, copies = step_bytes(env.task, collector.carry_size), config.copies.count

                def most(limit: int) -> int:  # A collection may overshoot by a step of each copy.
                    return max(steps_per_frame(limit, size) - copies, 1)

                # Even the first episodes need the run's present schedule and its opponents.
                if (terms := client.sender.terms) and (
                    self_play or (config.copies.schedules and terms.progress)
                ):
                    schedules.advance(terms.progress)
                    collector.reset(spawn_seeds(copies, config.run.seed, entropy))
                result = _take_steps(collector, client, monitors, schedules, steps or 2**63, most, stopped)
            finally:
                if client.failure is None:
                    # Wait through an outage, unless the user has asked to stop.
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
