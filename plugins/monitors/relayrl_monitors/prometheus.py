"""The newest metrics, served for Prometheus to scrape."""

import errno
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import GaugeMetricFamily

from relayrl_core import ConfigError, RelayError
from relayrl_monitors.config import PrometheusConfig
from relayrl_monitors.names import plain_name

_log = logging.getLogger("relayrl")


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        """Scrapes are not logged."""


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    """The client library's own server always sets SO_REUSEADDR, which on Windows shares a port that is in use."""

    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family, *_, address = found[0]
        self.allow_reuse_address = sys.platform != "win32"
        super().__init__((str(address[0]), port), _QuietHandler)


class Prometheus:
    """Has a registry of its own, so the application's metrics and ours never mix."""

    def __init__(self, config: PrometheusConfig) -> None:
        self._newest: tuple[str, Mapping[str, float]] = ("", {})
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server = _Server(config.host, config.port)
        except OSError as cause:
            if cause.errno == errno.EADDRINUSE:  # Not a ConfigError, so that the core tries again.
                raise RelayError(
                    f"{config.host}:{config.port} is in use. /metrics will be served there once it is free."
                ) from cause
            raise ConfigError(
                f"It cannot listen on {config.host}:{config.port} ({cause}). Choose another host or port."
            ) from cause
        self._server.set_app(make_wsgi_app(registry))
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()
        _log.info("Serving /metrics on %s:%d.", config.host, self._server.server_port)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        source, values = self._newest
        for name, value in {plain_name(name): value for name, value in values.items()}.items():
            gauge = GaugeMetricFamily(f"relayrl_{name}", f"RelayRL's metric {name}.", labels=["source"])
            gauge.add_metric([source], value)
            yield gauge

    def record(self, source: str, step: int, values: Mapping[str, float]) -> None:
        self._newest = (source, {"step": step, **values})

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
