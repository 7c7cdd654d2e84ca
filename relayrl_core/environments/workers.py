"""Copies of an environment, split over child processes that step at the same time."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence

import attrs

from relayrl_core.config.config import Config
from relayrl_core.config.tables import CopiesConfig
from relayrl_core.data.arrays import Columns
from relayrl_core.data.steps import View
from relayrl_core.environments.shares import (
    WorkerResults,
    pack_actions,
    pack_outcomes,
    pack_views,
    unpack_actions,
)
from relayrl_core.errors import ConfigError
from relayrl_core.link.wire import LOCAL_WIRE, Message
from relayrl_core.plugins.environment import Outcome, Task
from relayrl_core.plugins.transport import Endpoint
from relayrl_core.processes.children import Children
from relayrl_core.processes.jobs import read_job, write_job


def _write_job(config: Config, copies: int) -> bytes:
    assert config.env is not None
    share = attrs.evolve(config, copies=CopiesConfig(count=copies))
    return write_job(share, ("run", "env"), where=config.env.where)


class Workers:
    """A worker holds episodes that nothing could bring back, so its death is an error."""

    def __init__(self, config: Config) -> None:
        copies = config.copies.count
        workers = min(config.copies.workers, copies)
        edges = [copies * index // workers for index in range(workers + 1)]
        self._rows = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._sizes = [rows.stop - rows.start for rows in self._rows]
        self._turn = 0
        jobs = [_write_job(config, size) for size in self._sizes]
        self._children = Children(
            "relayrl_core.environments.worker_process", jobs, "environment's worker", replace=False
        )
        try:
            first, *others = (answer.fields["task"] for answer in self._gather())
            if any(other != first for other in others):
                raise ConfigError(
                    f"{config.label}: the environment has other agents or spaces in one worker than in "
                    "another. Make every copy alike."
                )
            self.task = Task.from_json(first)
        except BaseException:
            self.close()
            raise

    def _gather(self) -> list[Message]:
        answers: dict[int, Message] = {}
        while len(answers) < len(self._rows):
            if (arrival := self._children.receive(1.0)) is None:
                self._children.notice_deaths()
            # An interrupt may have left the answers to an earlier request unread.
            elif (answer := LOCAL_WIRE.decode(arrival[1])).fields["turn"] == self._turn:
                answers[int(arrival[0])] = answer
        return [answers[index] for index in range(len(answers))]

    def _ask(self, requests: Iterable[Message]) -> WorkerResults:
        self._turn += 1
        for index, request in enumerate(requests):
            request.fields["turn"] = self._turn
            self._children.send(LOCAL_WIRE.encode(request), b"%d" % index)
        return WorkerResults(self.task, [answer.arrays for answer in self._gather()], self._sizes)

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        return self._ask(Message("reset", {"seeds": list(map(int, seeds[r]))}) for r in self._rows).views()

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        requests = (Message("step", {}, pack_actions(self.task, actions, rows)) for rows in self._rows)
        return self._ask(requests).outcomes()

    def close(self) -> None:
        self._children.close()


def step_share(job: bytes, parent: Endpoint) -> None:
    """A worker's life, which ends when its parent closes the pipe."""
    config, details = read_job(job)
    assert config.env is not None
    with contextlib.closing(attrs.evolve(config.env, where=details["where"]).build(config.context())) as env:
        parent.send(LOCAL_WIRE.encode(Message("ready", {"turn": 0, "task": env.task.to_json()})))
        while (arrival := parent.receive(threading.TIMEOUT_MAX)) is not None:
            request = LOCAL_WIRE.decode(arrival[1])
            if request.kind == "reset":
                arrays = pack_views(env.task, env.reset(request.fields["seeds"]))
            else:
                arrays = pack_outcomes(env.task, env.step(unpack_actions(env.task, request.arrays)))
            parent.send(LOCAL_WIRE.encode(Message("answer", {"turn": request.fields["turn"]}, arrays)))
