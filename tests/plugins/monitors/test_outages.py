import contextlib
import http.server
import json
import socket
import threading

import pytest

from relayrl_core import Agent, train
from tests.plugins.monitors.test_monitors import opened, scrape
from tests.processes import wait_for
from tests.tasks import small_run

pytestmark = pytest.mark.slow


class Tracker(http.server.BaseHTTPRequestHandler):
    """Answers as MLflow does, but only once `is_up` is set. It fails the first metrics, once `may_fail` is set."""

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.is_up.wait(120)
        if failing := "metrics" in sent and not self.server.has_failed:
            self.server.has_failed = True
            self.server.may_fail.wait(120)
        else:
            self.server.steps |= {int(metric["step"]) for metric in sent.get("metrics", ())}
        run = {"info": {"run_id": "a", "run_uuid": "a"}}
        body = json.dumps({"experiment": {"experiment_id": "1"}, "run": run}).encode()
        self.send_response(503 if failing else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST


@pytest.fixture
def tracker(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tracker) as server:
        server.is_up, server.has_failed, server.steps = threading.Event(), False, set()
        server.may_fail = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.is_up.set()
        server.may_fail.set()
        server.shutdown()


def test_training_goes_on_through_an_outage_and_no_metric_is_lost(tracker, tmp_path):
    tracker.may_fail.set()
    steps = set()

    def come_back_at_the_end(report):
        steps.add(report.steps)
        if report.steps >= 1024 and not tracker.is_up.is_set():
            assert not tracker.steps
            tracker.is_up.set()

    monitor = {"name": "mlflow", "tracking_uri": f"http://127.0.0.1:{tracker.server_port}", "seconds": 0}
    train(small_run(1024, monitors=[monitor]), tmp_path, on_progress=come_back_at_the_end)
    assert tracker.has_failed and len(steps) > 2 and tracker.steps == steps


def test_mlflow_gets_everything_at_the_end_while_an_earlier_request_is_stuck(tracker):
    tracker.is_up.set()
    with opened(name="mlflow", tracking_uri=f"http://127.0.0.1:{tracker.server_port}", seconds=0) as monitor:
        monitor.record("train", 1, {"loss": 1.0})
        wait_for(lambda: tracker.has_failed)
        monitor.record("train", 2, {"loss": 0.5})
    assert tracker.steps == {1, 2}


def test_the_metrics_port_is_taken_once_it_is_free(tmp_path, caplog):
    model = train(small_run(64), tmp_path).model
    with socket.create_server(("127.0.0.1", 0)) as old:
        port = old.getsockname()[1]
        with Agent({"monitors": [{"name": "prometheus", "port": port}]}, model=model):
            wait_for(lambda: "is in use" in caplog.text)
            old.close()

            def serves():
                with contextlib.suppress(OSError):
                    return "relayrl_step" in scrape(port, "agent")

            wait_for(serves)
