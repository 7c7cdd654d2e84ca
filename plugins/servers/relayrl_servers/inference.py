"""The inference server: one loop that gathers whatever is waiting, and answers it in few model calls."""

import math
import time
from collections.abc import Mapping
from typing import Any

from relayrl_core import (
    Bytes,
    Endpoint,
    InputError,
    Message,
    Question,
    ServedModel,
    ServerContext,
    ThrottledLog,
)
from relayrl_servers.metrics import Metrics

_IDLE_SECONDS = 0.1
_LONGEST_ID = 64

Waiting = tuple[bytes, Question, float]
"""A request's sender, its question, and when it arrived."""


class InferenceServer:
    def serve(self, context: ServerContext) -> Mapping[str, Any]:
        with (
            context.follow_model() as current_model,
            context.listen("inference") as endpoint,
            context.monitor("inference_server") as record,
        ):
            metrics = Metrics(record)
            batcher = RequestBatcher(endpoint, context, metrics)
            while not context.interrupted():
                received = endpoint.receive(_IDLE_SECONDS)
                model = current_model()
                if received is not None:
                    batcher.serve(received, model)
                metrics.report_when_due(model)
            return metrics.report(current_model())


class RequestBatcher:
    """Never waits for a batch to fill: requests pile up by themselves while the model runs."""

    def __init__(self, endpoint: Endpoint, context: ServerContext, metrics: Metrics) -> None:
        self._endpoint, self._wire, self._max_batch = endpoint, context.wire, context.max_batch
        self._metrics, self._warn = metrics, ThrottledLog(first=10)

    def serve(self, first: tuple[bytes, Bytes], model: ServedModel | None) -> None:
        groups: dict[object, dict[tuple[bytes, str], Waiting]] = {}
        received: tuple[bytes, Bytes] | None = first
        room = self._max_batch
        while received is not None:
            peer, arrived = received[0], time.perf_counter()
            if (question := self._read(peer, received[1], model)) is not None:
                # A request that was sent again while it waited is answered once.
                groups.setdefault(question.group, {})[peer, question.id] = (peer, question, arrived)
            room -= 1 if question is None else question.rows
            received = self._endpoint.receive(0) if room > 0 else None
        for group in groups.values():
            assert model is not None
            self._answer(list(group.values()), model)

    def _read(self, peer: bytes, frame: Bytes, model: ServedModel | None) -> Question | None:
        try:
            request = self._wire.decode(frame)
            if len(name := request.field("id", str)) > _LONGEST_ID:
                raise InputError("the request's id is too long")
        except InputError as cause:
            self._count_refusal(cause)
            self._endpoint.send(self._wire.refusal(cause), peer)
            return None
        try:
            result = Message("wait", {"id": name}) if model is None else model.read(request)
            if isinstance(result, Question):
                return result
            self._endpoint.send(self._wire.encode(result), peer)
        except InputError as cause:
            self._refuse(peer, name, cause)
        return None

    def _answer(self, batch: list[Waiting], model: ServedModel) -> None:
        questions = [question for _, question, _ in batch]
        try:
            replies = model.answer(questions, self._max_batch)
        except InputError as cause:
            if len(batch) == 1:
                self._refuse(batch[0][0], questions[0].id, cause)
            else:  # Halve the batch until only the request that is at fault fails.
                self._answer(batch[: len(batch) // 2], model)
                self._answer(batch[len(batch) // 2 :], model)
            return
        latencies = []
        for (peer, question, arrived), reply in zip(batch, replies, strict=True):
            try:
                self._endpoint.send(self._wire.encode(reply), peer)
                latencies.append(time.perf_counter() - arrived)
            except InputError as cause:
                self._refuse(peer, question.id, cause)
        rows = sum(question.rows for question in questions)
        self._metrics.add(latencies, rows, math.ceil(rows / self._max_batch))

    def _refuse(self, peer: bytes, name: str, cause: InputError) -> None:
        self._count_refusal(cause)
        reply = Message("error", {"id": name, "reason": str(cause).rstrip(".")[:2000]})
        self._endpoint.send(self._wire.encode(reply), peer)

    def _count_refusal(self, cause: InputError) -> None:
        self._metrics.refused += 1
        self._warn("A request is refused: %s.", str(cause).rstrip("."))
