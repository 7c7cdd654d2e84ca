"""The monitors `log`, `tensorboard`, `prometheus`, `otlp`, `wandb`, `mlflow` and `profile`."""

import contextlib
import os
from collections.abc import Iterator

from relayrl_core import ConfigError, Context, Monitor, Offer, hookimpl
from relayrl_monitors.config import (
    LogConfig,
    MlflowConfig,
    OtlpConfig,
    ProfileConfig,
    PrometheusConfig,
    TensorBoardConfig,
    WandbConfig,
)
from relayrl_monitors.log import Log
from relayrl_monitors.paced import Paced

__all__: list[str] = []


def _log(config: LogConfig, context: Context) -> Monitor:
    return Paced(Log(config), config.seconds)


def _tensorboard(config: TensorBoardConfig, context: Context) -> Monitor:
    from relayrl_monitors.tensorboard import TensorBoard

    return Paced(TensorBoard(config, context.folder), config.seconds)


def _prometheus(config: PrometheusConfig, context: Context) -> Monitor:
    from relayrl_monitors.prometheus import Prometheus

    return Prometheus(config)


@contextlib.contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as cause:
        raise ConfigError(f'It needs {cause.name}. Run: pip install "relayrl-monitors[{name}]"') from cause


def _otlp(config: OtlpConfig, context: Context) -> Monitor:
    with _extra("otlp"):
        from relayrl_monitors.otlp import Otlp

        return Otlp(config)


def _wandb(config: WandbConfig, context: Context) -> Monitor:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    with _extra("wandb"):
        from relayrl_monitors.wandb import Wandb

        return Paced(Wandb(config, context.folder), config.seconds)


def _mlflow(config: MlflowConfig, context: Context) -> Monitor:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    with _extra("mlflow"):
        from relayrl_monitors.mlflow import Mlflow

        return Paced(Mlflow(config, context.folder), config.seconds)


def _profile(config: ProfileConfig, context: Context) -> Monitor:
    from relayrl_monitors.profile import Profile

    return Profile(config, context.folder)


@hookimpl
def relayrl_monitors() -> list[Offer]:
    return [
        Offer(name="log", config=LogConfig, build=_log),
        Offer(name="tensorboard", config=TensorBoardConfig, build=_tensorboard),
        Offer(name="prometheus", config=PrometheusConfig, build=_prometheus),
        Offer(name="otlp", config=OtlpConfig, build=_otlp),
        Offer(name="wandb", config=WandbConfig, build=_wandb),
        Offer(name="mlflow", config=MlflowConfig, build=_mlflow),
        Offer(name="profile", config=ProfileConfig, build=_profile),
    ]
