import socket
import types

import pytest

from relayrl_server_http import server
from relayrl_server_http.config import HttpConfig
from tests.processes import free_port


@pytest.mark.parametrize(("platform", "reuses"), [("linux", True), ("win32", False)])
def test_the_port_is_not_shared_on_windows(platform, reuses, monkeypatch):
    monkeypatch.setattr(server, "sys", types.SimpleNamespace(platform=platform))
    with server.HttpServer(HttpConfig(host="127.0.0.1", port=free_port()))._bind() as bound:
        assert bool(bound.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)) == reuses
