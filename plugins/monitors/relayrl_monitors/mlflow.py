"""Metrics and settings, for MLflow."""

import contextlib
import itertools
import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from relayrl_monitors.config import MlflowConfig
from relayrl_monitors.paced import reported_at
from relayrl_monitors.settings import read_settings

_MOST_UNSENT = 20_000  # Reports. At the default pace, that is more than a day's.
_REPORTS_TOGETHER, _SECONDS_FOR_SENDER = 100, 2.0


def _safe(name: str) -> str:
    return re.sub(r"[^\w. -]", "_", name)[:250]


class Mlflow:
    """Keeps the reports that the server has not taken, and sends them with the next one.

    After a failure, MLflow's client sleeps for up to minutes before it tries again, far longer than the end of
    a run waits for a monitor. So a further thread sends, which leaves `close` free to deliver everything to a
    server that has come back meanwhile.
    """

    def __init__(self, config: MlflowConfig, folder: Path | None) -> None:
        self._params = [Param(_safe(k), f"{v!s:.500}") for k, v in read_settings(folder).items()]
        self._unsent: dict[int, list[Metric]] = {}
        self._numbers = itertools.count()
        self._sender: threading.Thread | None = None
        self._failure: Exception | None = None
        self._client = client = MlflowClient(config.tracking_uri)
        known = client.get_experiment_by_name(config.experiment)
        experiment = client.create_experiment(config.experiment) if known is None else known.experiment_id
        self._run = client.create_run(experiment, run_name=folder.name if folder else None).info.run_id

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        when = int(reported_at(values) * 1000)
        if len(self._unsent) >= _MOST_UNSENT:
            self._forget(list(self._unsent)[1::2])
        self._unsent[next(self._numbers)] = [Metric(_safe(k), v, when, step) for k, v in values.items()]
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
        """`close` and the sender may both send a report. MLflow then stores it once."""
        while self._params or self._unsent:
            # Copying is one step, so the other thread may change the dict meanwhile.
            oldest = dict(itertools.islice(self._unsent.copy().items(), _REPORTS_TOGETHER))
            try:
                self._client.log_batch(self._run, list(itertools.chain(*oldest.values())), self._params)
            except MlflowException as cause:
                if cause.error_code == "INVALID_PARAMETER_VALUE":  # These values would be refused for ever.
                    self._params = []
                    self._forget(oldest)
                raise
            self._params = []
            self._forget(oldest)

    def _forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._unsent.pop(number, None)

    def close(self) -> None:
        if self._sender is not None:
            self._sender.join(_SECONDS_FOR_SENDER)
        with contextlib.suppress(MlflowException):  # These are the last metrics, so they get a second try.
            self._send()
        self._send()
        self._client.set_terminated(self._run)
