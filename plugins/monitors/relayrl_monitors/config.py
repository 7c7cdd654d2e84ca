"""The monitors' tables."""

from pathlib import Path
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

import attrs

from relayrl_core import setting, within


def _check_endpoint(_: Any, __: Any, endpoint: str) -> None:
    url = urlsplit(endpoint)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError('it must be a URL such as "http://127.0.0.1:4317"')


@attrs.frozen(kw_only=True)
class LogConfig:
    format: Literal["text", "json"] = setting("text", "Lines of NAME=VALUE, or of one JSON object each.")
    file: Path | None = setting(None, 'A file to add to, in place of the logger "relayrl.figures".')
    seconds: float = setting(5.0, "The least time between lines. 0 writes every report.", within(0))


@attrs.frozen(kw_only=True)
class TensorBoardConfig:
    directory: Path | None = setting(None, "Where events go. By default tensorboard/ in the run's folder.")
    seconds: float = setting(0.2, "The least time between points. 0 writes every report.", within(0))


@attrs.frozen(kw_only=True)
class PrometheusConfig:
    host: str = setting("127.0.0.1", "The address that /metrics is served on, to anyone who can reach it.")
    port: int = setting(9464, "Its port. 0 takes a free one, and logs it.", within(0, 65535))


@attrs.frozen(kw_only=True)
class OtlpConfig:
    endpoint: str = setting(
        help='The receiver\'s URL, such as "http://127.0.0.1:4317".', check=_check_endpoint
    )
    protocol: Literal["grpc", "http"] = setting("grpc", "Usually gRPC is on port 4317, and HTTP on 4318.")
    seconds: float = setting(10.0, "The time between exports.", within(high=86_400, above=0))
    timeout_seconds: float = setting(
        2.0, "How long an export may take, and so the most that the exit waits.", within(high=600, above=0)
    )


@attrs.frozen(kw_only=True)
class ProfileConfig:
    samples_working_thread: ClassVar[bool] = True
    file: Path | None = setting(
        None, "The report: .html, .json for speedscope, or else text. By default HTML in the run's folder."
    )
    seconds: float = setting(0.005, "The time between samples.", within(above=0))


@attrs.frozen(kw_only=True)
class WandbConfig:
    project: str = setting("relayrl", "The project in Weights & Biases.")
    entity: str | None = setting(None, "Its user or team.")
    group: str | None = setting(None, "A name for runs that belong together.")
    mode: Literal["online", "offline"] | None = setting(
        None, 'With "offline", it only writes files. By default as its client is set.'
    )
    seconds: float = setting(1.0, "The least time between points. 0 writes every report.", within(0))


@attrs.frozen(kw_only=True)
class MlflowConfig:
    tracking_uri: str | None = setting(
        None, 'A server, or like "sqlite:///mlflow.db". By default as its client is set.'
    )
    experiment: str = setting("relayrl", "The experiment, which is made if it is new.")
    seconds: float = setting(5.0, "The least time between points. 0 writes every report.", within(0))
