"""The learner that an `Agent` without a transport starts."""

import contextlib
from pathlib import Path

import attrs

from relayrl_core.link.wire import LOCAL_WIRE, Message
from relayrl_core.plugins.environment import Task
from relayrl_core.plugins.transport import Endpoint
from relayrl_core.processes.children import ParentGone
from relayrl_core.processes.jobs import read_job
from relayrl_core.processes.signals import deferred_interrupt
from relayrl_core.training.opening import open_run
from relayrl_core.training.report import Report
from relayrl_core.training.service import TrainingService


def learn(job: bytes, endpoint: Endpoint) -> None:
    config, details = read_job(job)
    if details["start"]:
        config = attrs.evolve(
            config, agent=attrs.evolve(config.agent, learn=True, model=Path(details["start"]))
        )

    def tell_parent(report: Report) -> None:
        figures = {"updates": report.updates, "stale_steps": report.stale_steps, **report.metrics}
        endpoint.send(LOCAL_WIRE.encode(Message("figures", figures)))

    with (
        deferred_interrupt("") as interrupted,
        open_run(config, Task.from_json(details["task"]), True, tell_parent, endless=True) as run,
        contextlib.suppress(ParentGone),
    ):
        TrainingService(run, endpoint, LOCAL_WIRE).serve(lambda: run.stopping, interrupted)
