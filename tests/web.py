"""A plain client of `relayrl serve http`."""

import contextlib
import http.client
import json

from tests.links import started
from tests.processes import wait_for


class Client:
    def __init__(self, port, headers=()):
        self.connection, self.headers = (
            http.client.HTTPConnection("127.0.0.1", port, timeout=60),
            dict(headers),
        )

    def __call__(self, line, body=None, **headers):
        """The status, and the answer."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        try:
            self.connection.request(*line.split(), data, self.headers | headers)
            self.answer = self.connection.getresponse()
            data = self.answer.read()
        except (OSError, http.client.HTTPException):
            self.connection.close()
            return None, None
        return self.answer.status, json.loads(data) if self.answer.getheader(
            "content-type"
        ) == "application/json" else data


@contextlib.contextmanager
def serving(config, port):
    with started(
        "serve", "http", config, "--set", f"server.port={port}", log=config.with_name("errors")
    ) as server:
        client = Client(port)
        wait_for(lambda: server.poll() is not None or client("GET /healthz")[0] == 200)
        assert server.poll() is None, config.with_name("errors").read_text()
        with contextlib.closing(client.connection):
            yield server, client
