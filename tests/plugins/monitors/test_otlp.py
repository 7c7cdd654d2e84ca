import contextlib
import http.server
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1 import (
    metrics_service_pb2 as messages,
    metrics_service_pb2_grpc as service,
)

from relayrl_core import Agent, ConfigError, train
from tests.processes import wait_for
from tests.tasks import small_run


@contextlib.contextmanager
def grpc_receiver(requests):
    class Receiver(service.MetricsServiceServicer):
        def Export(self, request, context):
            requests.append(request)
            return messages.ExportMetricsServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_MetricsServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


@contextlib.contextmanager
def http_receiver(requests):
    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/metrics"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append(messages.ExportMetricsServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def otlp(port, protocol="grpc", **keys):
    return [{"name": "otlp", "endpoint": f"http://127.0.0.1:{port}", "protocol": protocol, **keys}]


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "receiver"), [("grpc", grpc_receiver), ("http", http_receiver)])
def test_metrics_arrive_during_a_run_and_at_its_end(tmp_path, protocol, receiver):
    def wait_for_the_first(_):
        wait_for(lambda: requests)

    with receiver(requests := []) as port:
        config = small_run(monitors=otlp(port, protocol, seconds=0.05, timeout_seconds=60))
        result = train(config, tmp_path, on_progress=wait_for_the_first)
    (last,) = requests[-1].resource_metrics
    assert {a.key: a.value.string_value for a in last.resource.attributes}["service.name"] == "relayrl"
    points = {metric.name: metric.gauge.data_points[0] for metric in last.scope_metrics[0].metrics}
    assert points["relayrl.step"].as_double == result.steps
    assert points["relayrl.mean_return"].as_double == result.mean_return
    assert points["relayrl.step"].attributes[0].value.string_value == "train"


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.parametrize("silent", [False, True])
def test_an_absent_or_silent_receiver_is_reported_and_the_run_ends(tmp_path, caplog, protocol, silent):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if silent:
            held.listen()
        port = held.getsockname()[1]
        result = train(small_run(monitors=otlp(port, protocol, seconds=0.05, timeout_seconds=0.2)), tmp_path)
    assert result.steps >= 512
    assert f"http://127.0.0.1:{port} did not take the metrics" in caplog.text


def test_a_missing_library_gives_the_install_command(monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "relayrl_monitors.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.metrics", None)
    with grpc_receiver([]) as port:
        Agent({"monitors": otlp(port)}).shutdown()
    assert 'pip install "relayrl-monitors[otlp]"' in caplog.text


def test_an_endpoint_must_be_a_url():
    with pytest.raises(ConfigError, match=r"endpoint.*URL"):
        Agent({"monitors": [{"name": "otlp", "endpoint": "nowhere"}]})
