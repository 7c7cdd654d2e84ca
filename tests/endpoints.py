"""Opens a transport from a table, as a config file would, and drives its endpoints."""

import contextlib

import pytest

from relayrl_core import Context, RelayError
from tests.parts import chosen
from tests.processes import wait_for


class Endpoints(contextlib.ExitStack):
    """Closes all that it opened. `table` has the keys that every endpoint starts from."""

    def __init__(self, name, **table):
        super().__init__()
        self._name = name
        self.table = table

    def _transport(self, seconds=10, limit=64 << 20, **keys):
        table = {key: value for key, value in (self.table | keys).items() if value is not None}
        return chosen("transport", name=self._name, **table).build(
            Context(connect_seconds=seconds, frame_limit=limit)
        )

    def listen(self, service="training", **keys):
        return self.enter_context(contextlib.closing(self._transport(**keys).listen(service)))

    def connect(self, service="training", **keys):
        return self.enter_context(contextlib.closing(self._transport(**keys).connect(service)))


def exchange(server, client, frame=b"hello"):
    """Sends until the frame has come back, and returns the client's name."""
    peers = []

    def echoed():
        client.send(frame)
        while arrival := server.receive(0.02):
            if arrival[1] == frame:
                peers.append(arrival[0])
                server.send(frame, arrival[0])
        return frame in [bytes(reply) for _, reply in iter(lambda: client.receive(0.02), None)]

    wait_for(echoed, 30)
    return peers[-1]


def drain(endpoint, seconds=0.3):
    return [bytes(frame) for _, frame in iter(lambda: endpoint.receive(seconds), None)]


def refusal(endpoint, match):
    """Keeps sending until `receive` raises, and returns the error."""

    def attempt():
        endpoint.send(b"let me in")
        assert endpoint.receive(0.05) is None

    with pytest.raises(RelayError, match=match) as caught:
        wait_for(attempt, 30)
    return caught.value
