"""The tests that every transport must pass."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator

import pytest

from relayrl_core.errors import RelayError
from relayrl_core.plugins.offer import Context
from relayrl_core.plugins.transport import Endpoint, Service, Transport

_PATIENCE = 30.0
_PROBE = b"probe"
_Opener = Callable[..., Endpoint]


def _next(endpoint: Endpoint) -> tuple[bytes, bytes]:
    """The next frame that is not a leftover probe."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        if (arrival := endpoint.receive(0.1)) and (frame := bytes(arrival[1])) != _PROBE:
            return arrival[0], frame
    raise AssertionError("No frame arrived.")


def _meet(server: Endpoint, client: Endpoint) -> bytes:
    """Probes until a frame has gone each way, as the link would. Returns the client's name."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        client.send(_PROBE)
        if arrival := server.receive(0.05):
            server.send(_PROBE, arrival[0])
        if client.receive(0.05) and arrival:
            while server.receive(0.02) or client.receive(0.02):
                pass
            return arrival[0]
    raise AssertionError("The client and the server never met.")


class TransportSuite:
    """Inherit it in a class named `Test...`, and give that a fixture `build_transport`.

    The fixture is a function from a `Context` to a `Transport`. Within a test, all that it builds
    must share their addresses, which must be free, and differ between the two services.
    """

    @pytest.fixture(params=["training", "inference"])
    def service(self, request: pytest.FixtureRequest) -> Service:
        return "training" if request.param == "training" else "inference"

    @pytest.fixture
    def opened(self, build_transport: Callable[[Context], Transport], service: Service) -> Iterator[_Opener]:
        with contextlib.ExitStack() as stack:

            def open_side(side: str, *, frame_limit: int = 64 << 20) -> Endpoint:
                transport = build_transport(Context(frame_limit=frame_limit, connect_seconds=10))
                endpoint = transport.listen(service) if side == "server" else transport.connect(service)
                stack.callback(endpoint.close)
                return endpoint

            yield open_side

    def test_frames_of_any_size_cross_whole_and_in_order(self, opened: _Opener) -> None:
        server, client = opened("server"), opened("client")
        peer = _meet(server, client)
        sizes = [0, 1, 2**20, 7, 2**20 + 1, 2**19, 2**19 - 1, 20_000_000, *range(100, 300)]
        frames = [random.Random(size).randbytes(size) for size in sizes]
        for frame in frames:
            client.send(frame)
            server.send(frame, peer)
        for frame in frames:
            up, down = _next(server) == (peer, frame), _next(client)[1] == frame
            assert up and down, f"The frame of {len(frame)} bytes did not arrive in its turn."

    def test_a_buffer_may_be_reused_once_it_is_sent(self, opened: _Opener) -> None:
        server, client = opened("server"), opened("client")
        _meet(server, client)
        for size in (10, 3_000_000):
            buffer = bytearray(b"a" * size)
            client.send(buffer)
            client.send(memoryview(buffer)[1:])
            buffer[:] = b"b" * size
            assert [_next(server)[1].count(b"a") for _ in range(2)] == [size, size - 1]

    def test_many_clients_each_get_their_own_replies(self, opened: _Opener) -> None:
        server = opened("server")
        clients = {b"%d" % number: opened("client") for number in range(64)}
        waiting, peers, deadline = dict(clients), {}, time.monotonic() + _PATIENCE
        while waiting and time.monotonic() < deadline:
            for name, client in waiting.items():
                client.send(name)
            while arrival := server.receive(0.1):
                peers[bytes(arrival[1])] = arrival[0]
                waiting.pop(bytes(arrival[1]), None)
        assert len(set(peers.values())) == len(clients)
        for name, peer in peers.items():
            server.send(name, peer)
        assert [_next(client)[1] for client in clients.values()] == list(clients)

    def test_a_client_may_start_first_and_outlive_a_server(self, opened: _Opener) -> None:
        client = opened("client")
        for _ in range(2):
            client.send(_PROBE)
            server = opened("server")
            peer = _meet(server, client)
            server.send(b"hello", peer)
            assert _next(client)[1] == b"hello"
            server.close()

    def test_frames_sent_just_before_closing_arrive(self, opened: _Opener) -> None:
        server, first, second = opened("server"), opened("client"), opened("client")
        _meet(server, first)
        peer = _meet(server, second)
        first.send(b"goodbye")
        first.close()
        assert _next(server)[1] == b"goodbye"
        server.send(b"done", peer)
        server.close()
        time.sleep(0.2)  # The client must get the frame even if it looks only after the server has gone.
        assert _next(second)[1] == b"done"

    def test_an_absent_or_deaf_peer_never_blocks(self, opened: _Opener) -> None:
        server, deaf, other = opened("server"), opened("client"), opened("client")
        peer = _meet(server, deaf)
        for _ in range(3000):
            server.send(bytes(1000), peer)
            server.send(b"lost", b"nobody")
        _meet(server, other)
        server.close()
        for _ in range(3000):
            deaf.send(bytes(1000))
        deaf.close()

    def test_frames_over_twice_the_limit_are_dropped(self, opened: _Opener) -> None:
        server, client = opened("server", frame_limit=1 << 20), opened("client")
        peer = _meet(server, client)
        client.send(bytes(2 << 20))
        assert len(_next(server)[1]) == 2 << 20
        server.send(bytes((2 << 20) + 1), peer)
        server.send(b"after", peer)
        assert _next(client)[1] == b"after"
        client.send(bytes(3 << 20))
        deadline = time.monotonic() + _PATIENCE
        while not (arrival := server.receive(0.05)) and time.monotonic() < deadline:
            client.send(b"after")
            client.receive(0.05)
        assert arrival and bytes(arrival[1]) == b"after"

    @pytest.mark.parametrize("side", ["server", "client"])
    def test_wake_ends_the_present_or_the_next_wait(self, opened: _Opener, side: str) -> None:
        endpoint = opened(side)
        deadline = time.monotonic() + _PATIENCE
        assert endpoint.receive(0) is None
        endpoint.wake()
        assert endpoint.receive(_PATIENCE) is None
        threading.Timer(0.05, endpoint.wake).start()
        assert endpoint.receive(_PATIENCE) is None
        start = time.monotonic()
        assert start < deadline, "A wake did not end the wait."
        assert endpoint.receive(0.1) is None
        assert time.monotonic() > start + 0.08, "A wake ended more than one wait."
        endpoint.close()
        endpoint.wake()

    def test_a_second_server_is_refused_and_the_first_carries_on(self, opened: _Opener) -> None:
        server = opened("server")
        with pytest.raises(RelayError, match="in use"):
            opened("server")
        _meet(server, opened("client"))

    def test_the_services_are_apart(self, build_transport: Callable[[Context], Transport]) -> None:
        transport = build_transport(Context())
        with (
            contextlib.closing(transport.listen("training")) as training,
            contextlib.closing(transport.listen("inference")) as inference,
            contextlib.closing(transport.connect("inference")) as client,
        ):
            _meet(inference, client)
            assert training.receive(0.05) is None
