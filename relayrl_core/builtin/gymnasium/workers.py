"""Copies of an environment, split over child processes that step at the same time."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from relayrl_core import (
    LOCAL_WIRE,
    Array,
    Children,
    Columns,
    Config,
    ConfigError,
    Endpoint,
    Message,
    Outcome,
    Schedules,
    Task,
    View,
    any_true,
    join_masks,
    join_rows,
    read_infos,
    read_job,
    take_rows,
    write_job,
)
from relayrl_core.builtin.gymnasium.infos import VectorInfos
from relayrl_core.builtin.gymnasium.normalizers import find_normalizers

_MOST_VALUES = 1000  # Of each of an environment's own metrics. An evaluation never takes them.


def _pack(value: Any, arrays: dict[str, Array]) -> Any:
    """Moves the arrays of a view, an outcome or some columns to `arrays`, and leaves their names in their places."""
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {key: _pack(part, arrays) for key, part in value.items()}
    if value is not None:
        arrays[name := str(len(arrays))] = value
    return None if value is None else name


def _message(kind: str, task: Task, by_agent: Mapping[str, Any]) -> Message:
    arrays: dict[str, Array] = {}
    return Message(kind, {"agents": [_pack(by_agent[agent], arrays) for agent in task.agents]}, arrays)


def _unpack(names: Any, arrays: Mapping[str, Array]) -> Any:
    """Undoes `_pack` with copies: a message's arrays are read-only, and an environment may change its action."""
    if isinstance(names, dict):
        return {key: _unpack(part, arrays) for key, part in names.items()}
    return None if names is None else arrays[names].copy()


def _read(message: Message, task: Task) -> Any:
    return _unpack(dict(zip(task.agents, message.fields["agents"], strict=True)), message.arrays)


def _endings(outcome: Outcome, keys: Sequence[str]) -> dict[str, Any]:
    """The outcome's `infos` and `scores`, as columns with a row for each copy, and NaN where it has no number."""

    def spread(copies: Iterable[int], values: Any) -> Array:
        column = np.full(len(outcome.over), np.nan)
        column[list(copies)] = values
        return column

    infos, scores = outcome.infos or {}, outcome.scores
    return {
        "has_info": ~np.isnan(spread(infos, np.zeros(len(infos)))),
        "infos": {key: spread(infos, values) for key, values in read_infos(infos, keys).items()},
        "scores": None if scores is None else spread(scores, list(scores.values())),
    }


def _fields(outcome: Outcome, keys: Sequence[str]) -> dict[str, Any]:
    """What a worker sends of an outcome."""
    following = None if outcome.following is outcome.reached else outcome.following
    return attrs.asdict(outcome, recurse=False) | _endings(outcome, keys) | {"following": following}


def _write_job(config: Config, copies: int) -> bytes:
    assert config.env is not None
    share = config.changed(type(config.copies), count=copies, workers=0)
    return write_job(share, ("run", "env"), where=config.env.where, together=config.copies_together)


class Workers:
    """A worker holds episodes that nothing could bring back, so its death is an error."""

    def __init__(self, config: Config) -> None:
        copies = config.copies.count
        workers = min(config.copies.workers, copies)
        edges = [copies * index // workers for index in range(workers + 1)]
        self._rows = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._sizes = [rows.stop - rows.start for rows in self._rows]
        self._turn = 0
        self._metrics: dict[str, collections.deque[float]] = {}
        jobs = [_write_job(config, size) for size in self._sizes]
        self._children = Children(
            "relayrl_core.builtin.gymnasium.workers:step_share", jobs, "environment's worker", replace=False
        )
        try:
            ready = self._gather()
            first, *others = (answer.fields["task"] for answer in ready)
            if any(other != first for other in others):
                raise ConfigError(
                    f"{config.label}: the environment has other agents or spaces in one worker than in "
                    "another. Make every copy alike."
                )
            self.task = Task.from_json(first)
            self.cautions, self.normalizers = ready[0].fields["cautions"], ready[0].fields["normalizers"]
        except BaseException:
            self._children.close()
            raise

    def _gather(self) -> list[Message]:
        answers: dict[int, Message] = {}
        self._answered = False
        while len(answers) < len(self._rows):
            if (arrival := self._children.receive(1.0)) is None:
                self._children.notice_deaths()
            # An interrupt may have left the answers to an earlier request unread.
            elif (answer := LOCAL_WIRE.decode(arrival[1])).fields["turn"] == self._turn:
                answers[int(arrival[0])] = answer
        self._answered = True
        return [answers[index] for index in range(len(answers))]

    def _ask(self, requests: Iterable[Message]) -> dict[str, list[dict[str, Any]]]:
        """For each agent, every worker's view or outcome, as its fields."""
        self._turn += 1
        for index, request in enumerate(requests):
            request.fields["turn"] = self._turn
            self._children.send(LOCAL_WIRE.encode(request), b"%d" % index)
        messages = self._gather()
        for message in messages:
            for name, values in message.fields.get("metrics", {}).items():
                self._metrics.setdefault(name, collections.deque(maxlen=_MOST_VALUES)).extend(values)
        answers = [_read(message, self.task) for message in messages]
        return {agent: [answer[agent] for answer in answers] for agent in self.task.agents}

    def _join(self, parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Joins the workers' fields. Flags that only some workers gave are true for the other workers' copies."""
        columns = {name: [part[name] for part in parts] for name in parts[0]}
        return {
            n: join_rows(c) if isinstance(c[0], dict) else join_masks(c, self._sizes)
            for n, c in columns.items()
        }

    def _outcome(self, parts: list[dict[str, Any]]) -> Outcome:
        views, resets = [part.pop("reached") for part in parts], [part.pop("following") for part in parts]
        reached = following = View(**self._join(views))
        if any(resets):
            following = View(**self._join([new or old for new, old in zip(resets, views, strict=True)]))
        infos, scores = [part.pop("infos") for part in parts], [part.pop("scores") for part in parts]
        has_info = np.concatenate([part.pop("has_info") for part in parts])
        outcome = Outcome(**self._join(parts), reached=reached, following=following)
        if any_true(has_info):
            columns = {
                key: self._join_numbers([own.get(key) for own in infos]) for key in set().union(*infos)
            }
            given = {f"_{key}": ~np.isnan(column) for key, column in columns.items()}
            outcome.infos = VectorInfos.of(given | columns, has_info)
        if any(own is not None for own in scores):
            (ended,) = np.isfinite(joined := self._join_numbers(scores)).nonzero()
            outcome.scores = dict(zip(ended.tolist(), joined[ended].tolist(), strict=True))
        return outcome

    def _join_numbers(self, parts: Sequence[Array | None]) -> Array:
        sized = zip(parts, self._sizes, strict=True)
        return np.concatenate([np.full(size, np.nan) if part is None else part for part, size in sized])

    def reset(self, seeds: Sequence[int]) -> Mapping[str, View]:
        answers = self._ask(Message("reset", {"seeds": list(map(int, seeds[rows]))}) for rows in self._rows)
        return {agent: View(**self._join(parts)) for agent, parts in answers.items()}

    def step(self, actions: Mapping[str, Columns]) -> Mapping[str, Outcome]:
        answers = self._ask(
            _message("step", self.task, take_rows(dict(actions), rows)) for rows in self._rows
        )
        return {agent: self._outcome(parts) for agent, parts in answers.items()}

    def take_metrics(self) -> dict[str, list[float]]:
        metrics, self._metrics = self._metrics, {}
        return {name: list(values) for name, values in metrics.items()}

    def set_attributes(self, values: Mapping[str, float]) -> None:
        self._ask(Message("set", {"values": dict(values)}) for _ in self._rows)

    def close(self) -> None:
        self._children.close()
        if self._answered:  # Otherwise the caller has a failure already, which the other workers may share.
            self._children.raise_closing_error()


def step_share(job: bytes, parent: Endpoint) -> None:
    """A worker's main function, which returns when its parent closes the pipe."""
    config, details = read_job(job)
    assert config.env is not None
    context = config.context(training_copies=details["together"])
    with contextlib.closing(attrs.evolve(config.env, where=details["where"]).build(context)) as env:
        Schedules(env, config.copies)
        ready = {"turn": 0, "task": env.task.to_json(), "cautions": getattr(env, "cautions", [])}
        ready["normalizers"] = find_normalizers(getattr(env, "first", None))
        parent.send(LOCAL_WIRE.encode(Message("ready", ready)))
        while (arrival := parent.receive(threading.TIMEOUT_MAX)) is not None:
            request = LOCAL_WIRE.decode(arrival[1])
            if request.kind == "reset":
                answer = _message("answer", env.task, env.reset(request.fields["seeds"]))
            elif request.kind == "set":
                env.set_attributes(request.fields["values"])
                answer = _message("answer", env.task, dict.fromkeys(env.task.agents))
            else:
                outcomes, keys = env.step(_read(request, env.task)), config.copies.metrics
                answer = _message("answer", env.task, {a: _fields(o, keys) for a, o in outcomes.items()})
                answer.fields["metrics"] = getattr(env, "take_metrics", dict)()
            answer.fields["turn"] = request.fields["turn"]
            parent.send(LOCAL_WIRE.encode(answer))
