"""Real sockets behind a proxy that is slow, or that goes silent."""

import contextlib
import socket
import threading
import time

import pytest

from relayrl_core import Context
from tests.nats_server import NatsServer
from tests.parts import chosen
from tests.processes import free_port, wait_for


class Proxy:
    """The connections in `silent` stay open and carry nothing."""

    def __init__(self, port, bytes_per_second=1e12):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.sockets, self.silent = self.listener.getsockname()[1], [], []
        threading.Thread(target=self.accept, args=(port, bytes_per_second), daemon=True).start()

    def accept(self, port, speed):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.socket()
                far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
                far.connect(("127.0.0.1", port))
                self.sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self.carry, args=(*pair, speed), daemon=True).start()

    def carry(self, source, target, speed):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self.silent:
                    target.sendall(data)
                    time.sleep(len(data) / speed)

    def close(self):
        for each in [self.listener, *self.sockets]:
            each.close()


def greet(client, server):
    return wait_for(lambda: client.send(b"hello") or server.receive(0.1))[0]


@pytest.mark.slow
def test_zmq_dials_again_when_its_connection_goes_silent(monkeypatch):
    monkeypatch.setattr("relayrl_transport_zmq.client._FIRST_SILENCE_SECONDS", 0.5)

    def transport(port):
        return chosen("transport", name="zmq", address=f"tcp://127.0.0.1:{port}").build(Context())

    with (
        contextlib.closing(server := transport(port := free_port()).listen("training")),
        contextlib.closing(proxy := Proxy(port)),
        contextlib.closing(client := transport(proxy.port).connect("training")),
    ):
        server.send(b"answer", greet(client, server))
        assert client.receive(10) and not client.receive(1) and not client.receive(0)
        assert len(proxy.sockets) == 2  # One that has nothing to ask may stay quiet.
        proxy.silent += proxy.sockets
        wait_for(
            lambda: (
                client.send(b"again")
                or client.receive(0.05)
                or ((got := server.receive(0.05)) and got[1] == b"again")
            ),
            20,
        )


@pytest.mark.slow
def test_nats_paces_a_large_frame_for_a_slow_reader():
    with (
        NatsServer(config='write_deadline: "1s"') as broker,
        contextlib.closing(Proxy(broker.port, 6e6)) as proxy,
    ):
        near, far = (
            chosen("transport", name="nats", address=f"nats://127.0.0.1:{p}").build(Context())
            for p in (broker.port, proxy.port)
        )
        with (
            contextlib.closing(near.listen("training")) as server,
            contextlib.closing(far.connect("training")) as client,
        ):
            server.send(frame := bytes(range(256)) * 100_000, peer := greet(client, server))
            server.send(b"after", peer)
            assert [client.receive(20)[1] for _ in range(2)] == [frame, b"after"]


def test_nats_keeps_to_an_accounts_smaller_payload(monkeypatch):
    monkeypatch.setenv("PASSWORD", "p")
    account = "accounts { A: { jetstream: enabled, users: [{user: u, password: p}], limits: { max_payload: 65536 } } }"
    with NatsServer(config=account) as broker:
        login = {"user": "u", "password": {"env": "PASSWORD"}}
        transport = chosen("transport", name="nats", address=broker.address, **login).build(Context())
        with (
            contextlib.closing(transport.listen("training")) as server,
            contextlib.closing(transport.connect("training")) as client,
        ):
            client.send(frame := b"x" * 99_000)
            assert server.receive(10)[1] == frame
