import pytest
import zmq

from relayrl_core import RelayError
from tests.endpoints import Endpoints, drain, exchange
from tests.processes import free_port, wait_for


@pytest.fixture
def ends():
    with Endpoints("zmq", address=f"tcp://127.0.0.1:{free_port()}") as ends:
        yield ends


def test_inference_uses_the_address_and_a_clash_names_the_key(ends):
    exchange(ends.listen("training"), ends.connect("inference"))
    with pytest.raises(RelayError, match=r"in use.*transport\.inference_address"):
        ends.listen("inference")


def test_a_message_of_several_parts_is_ignored(ends):
    server = ends.listen()
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.connect(ends.table["address"])
        stranger.send_multipart([b"a", b"b", b"c"])
        stranger.send(b"whole")
        assert wait_for(lambda: server.receive(1))[1] == b"whole"


def test_frames_do_not_pile_up_for_an_absent_server(ends):
    client = ends.connect()
    for _ in range(500):
        client.send(b"early")
    server = ends.listen()
    assert wait_for(lambda: server.receive(1))[1] == b"early"
    assert len(drain(server)) < 10


@pytest.mark.slow
def test_large_frames_for_a_deaf_client_are_bounded_in_bytes(ends):
    server, client = ends.listen(limit=1 << 20), ends.connect()
    peer, frame = exchange(server, client), bytes(1 << 20)
    for _ in range(500):
        server.send(frame, peer)
    assert 60 <= drain(client, 1).count(frame) < 200


@pytest.mark.slow
def test_a_client_reconnects_after_an_oversized_frame(ends):
    server, client = ends.listen(), ends.connect(limit=1000)
    peer = exchange(server, client)
    server.send(bytes(5000), peer)
    assert drain(client) == []
    assert exchange(server, client) == peer
