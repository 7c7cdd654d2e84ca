"""The learner that an `Agent` without a transport starts."""

import contextlib
from pathlib import Path

from relayrl_core import LOCAL_WIRE, Endpoint, Message, ParentGone, Report, Task, deferred_interrupt, read_job
from relayrl_core.builtin.live.learner.opening import open_live_run
from relayrl_core.builtin.live.learner.service import TrainingService
from relayrl_core.builtin.live.tables import AgentConfig


def learn(job: bytes, endpoint: Endpoint) -> None:
    config, details = read_job(job)
    if details["start"]:
        config = config.changed(AgentConfig, learn=True, model=Path(details["start"]))

    def tell_parent(report: Report) -> None:
        metrics = {"updates": report.updates, "stale_steps": report.stale_steps, **report.metrics}
        endpoint.send(LOCAL_WIRE.encode(Message("figures", metrics)))

    with (
        deferred_interrupt("") as interrupted,
        open_live_run(config, Task.from_json(details["task"]), True, tell_parent, endless=True) as run,
        contextlib.suppress(ParentGone),
    ):
        TrainingService(run, endpoint, LOCAL_WIRE).serve(lambda: run.stopping, interrupted)
