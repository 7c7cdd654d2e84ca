"""The newest metrics, pushed as OpenTelemetry gauges."""

import contextlib
import threading
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from relayrl_core import RelayError
from relayrl_monitors.config import OtlpConfig
from relayrl_monitors.names import plain_name, process_name

_Report = tuple[int, str, Mapping[str, float]]  # Nanoseconds since the epoch, source and values.


def _exporter(config: OtlpConfig) -> export.MetricExporter:
    if config.protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc

        return grpc.OTLPMetricExporter(endpoint=config.endpoint, timeout=config.timeout_seconds)
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as http

    url = urlsplit(config.endpoint)
    url = url if url.path.strip("/") else url._replace(path="/v1/metrics")
    return http.OTLPMetricExporter(endpoint=url.geturl(), timeout=config.timeout_seconds)


def _resource() -> Resource:
    """The service's name and instance. OpenTelemetry's environment variables override ours."""
    given = dict(Resource.create().attributes)
    if str(given["service.name"]).startswith("unknown_service"):
        given["service.name"] = "relayrl"
    # The SDK makes up a random instance id. Ours replaces it, unless the variables give one.
    return Resource(
        {**given, "service.instance.id": process_name(), **OTELResourceDetector().detect().attributes}
    )


def _to_message(resource: Resource, report: _Report) -> export.MetricsData:
    when, source, values = report
    metrics = []
    for name, value in values.items():
        point = export.NumberDataPoint({"source": source}, when, when, float(value))
        metrics.append(export.Metric(f"relayrl.{plain_name(name)}", "", "", export.Gauge([point])))
    scope = export.ScopeMetrics(InstrumentationScope("relayrl"), metrics, "")
    return export.MetricsData([export.ResourceMetrics(resource, [scope], "")])


class Otlp:
    """Exports on a timer of its own, so that a silent receiver delays the exit by one timeout at most."""

    def __init__(self, config: OtlpConfig) -> None:
        self._config, self._exporter, self._resource = config, _exporter(config), _resource()
        self._newest: _Report | None = None
        self._sent: _Report | None = None
        self._failed, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="relayrl-otlp", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(self._config.seconds)
            if (report := self._newest) is None or report is self._sent:
                continue
            result = export.MetricExportResult.FAILURE
            with contextlib.suppress(Exception):  # In some releases the exporter raises instead.
                result = self._exporter.export(_to_message(self._resource, report))
            if result is export.MetricExportResult.SUCCESS:
                self._sent = report
            else:
                self._failed.set()

    def _failure(self) -> RelayError:
        return RelayError(
            f"{self._config.endpoint} did not take the metrics over {self._config.protocol}. "
            "Start the receiver, or check the monitor's endpoint and protocol."
        )

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        self._newest = (time.time_ns(), source, {"step": step, **values})
        if self._failed.is_set():
            self._failed.clear()
            raise self._failure()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(self._config.timeout_seconds)
        self._exporter.shutdown()
        if self._sent is not self._newest:
            raise self._failure()
