"""The newest figures, served for Prometheus to scrape."""

import errno
import logging
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

from relayrl_core import ConfigError, RelayError
from relayrl_monitors.config import PrometheusConfig
from relayrl_monitors.names import plain_name

_log = logging.getLogger("relayrl")


class Prometheus:
    """Has a registry of its own, so the application's metrics and ours never mix."""

    def __init__(self, config: PrometheusConfig) -> None:
        self._newest: tuple[str, Mapping[str, float]] = ("", {})
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, self._thread = start_http_server(config.port, config.host, registry)
        except OSError as cause:
            if cause.errno == errno.EADDRINUSE:  # Unlike after a ConfigError, the monitor is built again.
                raise RelayError(
                    f"{config.host}:{config.port} is in use. /metrics will be served there once it is free."
                ) from cause
            raise ConfigError(
                f"It cannot listen on {config.host}:{config.port} ({cause}). Choose another host or port."
            ) from cause
        _log.info("Serving /metrics on %s:%d.", config.host, self._server.server_port)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        source, values = self._newest
        for name, value in {plain_name(name): value for name, value in values.items()}.items():
            gauge = GaugeMetricFamily(f"relayrl_{name}", f"RelayRL's figure {name}.", labels=["source"])
            gauge.add_metric([source], value)
            yield gauge

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        self._newest = (source, {"step": step, **values})

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
