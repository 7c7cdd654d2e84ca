import asyncio
import random
import subprocess
import sys

import nats
import pytest

from relayrl_core import RelayError
from tests.endpoints import Endpoints, drain, exchange
from tests.nats_server import NatsServer
from tests.processes import environment, free_port, wait_for

HOLD = """
import sys
from tests.endpoints import Endpoints
server = Endpoints("nats", address=sys.argv[1]).listen()
print("listening", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def broker():
    with NatsServer() as broker:
        yield broker


@pytest.fixture
def ends(broker):
    with Endpoints("nats", address=broker.address) as ends:
        yield ends


def ask_jetstream(broker, method):
    async def ask():
        async with await nats.connect(broker.address) as client:
            return await getattr(client.jetstream(), method)("relayrl-relayrl")

    return asyncio.run(ask())


@pytest.mark.slow
@pytest.mark.parametrize("service", ["training", "inference"])
def test_both_sides_survive_a_broker_killed_in_mid_frame(broker, ends, service, caplog):
    server, client = ends.listen(service), ends.connect(service)
    peer, frame = exchange(server, client), bytes(10_000_000)
    for turn in range(2):
        for _ in range(5):
            client.send(frame)
            server.send(frame, peer)
        assert wait_for(lambda: server.receive(1))[1] == frame
        broker.kill()
        broker.start()
        assert exchange(server, client, b"again %d" % turn) == peer
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_deleted_stream_is_made_again(broker, ends):
    server, client = ends.listen(), ends.connect()
    ask_jetstream(broker, "delete_stream")
    exchange(server, client)


@pytest.mark.slow
def test_a_killed_server_leaves_neither_a_lock_nor_a_backlog(broker, ends):
    command = [sys.executable, "-c", HOLD, broker.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as first:
        assert first.stdout.readline() == b"listening\n"
        with pytest.raises(RelayError, match=r"in use.*transport\.subject"):
            ends.listen()
        first.kill()
    dead = ends.connect()
    wait_for(lambda: dead.send(b"stale") or ask_jetstream(broker, "stream_info").state.messages > 3)
    dead.close()
    server = ends.listen()
    assert drain(server) == []
    exchange(server, ends.connect())


@pytest.mark.slow
def test_the_stream_holds_what_a_busy_server_has_no_room_for(broker, ends):
    server, client = ends.listen(limit=1 << 20, buffer_megabytes=8), ends.connect()
    frames = []

    def filled():
        # How much the broker sends ahead depends on timing, so no fixed amount is sure to fill the stream.
        for _ in range(20):
            frames.append(len(frames).to_bytes(4) * 25_000)
            client.send(frames[-1])
        return (
            (held := ask_jetstream(broker, "stream_info").state.bytes) > 7 << 20 and len(frames) > 80 and held
        )

    assert wait_for(filled) <= 8 << 20
    client.close()
    arrived = drain(server, 1.5)
    assert arrived[:80] == frames[:80] and arrived == sorted(arrived)
    assert ask_jetstream(broker, "stream_info").state.messages == 0


def test_subjects_keep_runs_apart(ends):
    other = ends.listen(subject="other")
    exchange(ends.listen(), ends.connect())
    assert drain(other) == []


def test_the_brokers_own_max_payload_is_obeyed():
    with NatsServer(config="max_payload: 4096") as broker, Endpoints("nats", address=broker.address) as ends:
        server, client = ends.listen(), ends.connect()
        for size in (4096, 4097, 50_000):
            exchange(server, client, random.Random(size).randbytes(size))


@pytest.mark.parametrize("side", ["listen", "connect"])
def test_a_missing_broker_is_an_error(side):
    ends = Endpoints("nats", address=f"nats://127.0.0.1:{free_port()}")
    with pytest.raises(RelayError, match=r"Could not reach a NATS broker.*transport\.address"):
        getattr(ends, side)(seconds=0.3)


def test_only_training_needs_jetstream():
    with NatsServer(jetstream=False) as broker, Endpoints("nats", address=broker.address) as ends:
        for side in (ends.listen, ends.connect):
            with pytest.raises(RelayError, match="no JetStream"):
                side()
        exchange(ends.listen("inference"), ends.connect("inference"))


def test_a_broker_with_too_little_memory_says_what_to_change():
    with NatsServer(config="jetstream { max_memory_store: 10MB }") as broker:
        ends = Endpoints("nats", address=broker.address)
        with pytest.raises(RelayError, match="buffer_megabytes"):
            ends.listen()
