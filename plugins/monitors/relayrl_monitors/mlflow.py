"""Figures and settings, for MLflow."""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from relayrl_monitors.config import MlflowConfig
from relayrl_monitors.settings import read_settings


def _safe(name: str) -> str:
    return re.sub(r"[^\w. -]", "_", name)[:250]


class Mlflow:
    def __init__(self, config: MlflowConfig, folder: Path | None) -> None:
        self._client = client = MlflowClient(config.tracking_uri)
        known = client.get_experiment_by_name(config.experiment)
        experiment = client.create_experiment(config.experiment) if known is None else known.experiment_id
        self._run = client.create_run(experiment, run_name=folder.name if folder else None).info.run_id
        client.log_batch(
            self._run, params=[Param(_safe(k), f"{v!s:.500}") for k, v in read_settings(folder).items()]
        )

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        now = int(time.time() * 1000)
        self._client.log_batch(
            self._run, [Metric(_safe(name), value, now, step) for name, value in values.items()]
        )

    def close(self) -> None:
        self._client.set_terminated(self._run)
