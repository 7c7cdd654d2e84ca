"""Figures and settings, for MLflow."""

import collections
import contextlib
import itertools
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from relayrl_monitors.config import MlflowConfig
from relayrl_monitors.paced import reported_at
from relayrl_monitors.settings import read_settings

_MOST_UNSENT = 20_000
"""Reports. At the default pace, that is more than a day's."""
_REPORTS_TOGETHER, _SECONDS_FOR_SENDER = 100, 2.0


def _safe(name: str) -> str:
    return re.sub(r"[^\w. -]", "_", name)[:250]


class Mlflow:
    """What the server has not taken is kept, and sent with the next figures.

    After a failure, MLflow's client sleeps for up to minutes before it tries again. So it sends on a further
    thread, and `close` can still deliver everything to a server that has come back meanwhile.
    """

    def __init__(self, config: MlflowConfig, folder: Path | None) -> None:
        settings = [Param(_safe(k), f"{v!s:.500}") for k, v in read_settings(folder).items()]
        self._unsent: collections.deque[dict[str, Any]] = collections.deque([{"params": settings}])
        self._sender: threading.Thread | None = None
        self._failure: Exception | None = None
        self._lock = threading.Lock()
        self._client = client = MlflowClient(config.tracking_uri)
        known = client.get_experiment_by_name(config.experiment)
        experiment = client.create_experiment(config.experiment) if known is None else known.experiment_id
        self._run = client.create_run(experiment, run_name=folder.name if folder else None).info.run_id

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        when = int(reported_at(values) * 1000)
        with self._lock:
            if len(self._unsent) >= _MOST_UNSENT:
                self._unsent = collections.deque(list(self._unsent)[::2])
            self._unsent.append({"metrics": [Metric(_safe(k), v, when, step) for k, v in values.items()]})
        if self._sender is None or not self._sender.is_alive():
            failure, self._failure = self._failure, None
            self._sender = threading.Thread(target=self._try_sending, name="relayrl-mlflow-send", daemon=True)
            self._sender.start()
            if failure is not None:
                raise failure

    def _try_sending(self) -> None:
        try:
            self._send()
        except Exception as cause:
            self._failure = cause

    def _send(self) -> None:
        """Two threads may send the same figures, which MLflow stores once."""
        while batches := self._oldest():
            metrics = [metric for batch in batches for metric in batch.get("metrics", ())]
            try:
                self._client.log_batch(self._run, metrics, batches[0].get("params", ()))
            except MlflowException as cause:
                if cause.error_code == "INVALID_PARAMETER_VALUE":  # They would be refused for ever.
                    self._forget(batches)
                raise
            self._forget(batches)

    def _oldest(self) -> list[dict[str, Any]]:
        with self._lock:
            return list(itertools.islice(self._unsent, _REPORTS_TOGETHER))

    def _forget(self, batches: list[dict[str, Any]]) -> None:
        with self._lock:
            while self._unsent and any(self._unsent[0] is batch for batch in batches):
                self._unsent.popleft()

    def close(self) -> None:
        if self._sender is not None:
            self._sender.join(_SECONDS_FOR_SENDER)
        with contextlib.suppress(MlflowException):  # These are the last figures, so they get a second try.
            self._send()
        self._send()
        self._client.set_terminated(self._run)
