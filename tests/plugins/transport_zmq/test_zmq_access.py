import traceback

import pytest
import zmq

from relayrl_core import ConfigError
from relayrl_transport_zmq import transport
from tests.endpoints import Endpoints, drain, exchange, refusal
from tests.processes import free_port

NO_KEYS = dict.fromkeys(["server_secret_key", "allowed_clients", "server_public_key", "client_secret_key"])


@pytest.fixture
def ends(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clients").mkdir()
    secrets = []
    for name in ("server", "clients/robot", "stranger"):
        public, secret = zmq.curve_keypair()
        (tmp_path / f"{name}.pub").write_bytes(public + b"\n")
        (tmp_path / f"{name}.key").write_bytes(secret + b"\n")
        secrets.append(secret.decode())
    with Endpoints(
        "zmq",
        address=f"tcp://127.0.0.1:{free_port()}",
        server_secret_key={"file": "server.key"},
        allowed_clients=["clients"],
        server_public_key="server.pub",
        client_secret_key={"file": "clients/robot.key"},
    ) as ends:
        yield ends
    logged = "".join(record.getMessage() for record in caplog.get_records("call"))
    assert not any(secret in logged for secret in secrets)


def test_each_side_reads_only_its_own_keys(ends):
    server = ends.listen(client_secret_key={"file": "absent"}, server_public_key="absent", limit=1000)
    client = ends.connect(server_secret_key={"file": "absent"}, allowed_clients=["absent"], limit=1000)
    exchange(server, client, bytes(2000))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        (NO_KEYS, "wants keys"),
        ({"client_secret_key": {"file": "stranger.key"}}, "allowed_clients"),
        ({"server_public_key": "stranger.pub"}, "server_public_key is its key"),
    ],
)
def test_a_client_without_the_right_keys_gets_nothing_through(ends, keys, advice):
    server = ends.listen()
    refusal(ends.connect(seconds=1, **keys), advice)
    assert drain(server) == []
    exchange(server, ends.connect())


def test_a_client_with_keys_tells_an_open_server_nothing(ends):
    server = ends.listen(**NO_KEYS)
    refusal(ends.connect(seconds=1), "server with keys")
    assert drain(server) == []


def test_a_client_outlives_a_restart_but_not_the_loss_of_its_key(ends):
    client = ends.connect()
    for _ in range(2):
        server = ends.listen()
        exchange(server, client)
        server.close()
    ends.listen(allowed_clients=["stranger.pub"])
    refusal(client, "allowed_clients")


@pytest.mark.parametrize(
    ("side", "key"),
    [
        ("listen", "server_secret_key"),
        ("listen", "allowed_clients"),
        ("connect", "server_public_key"),
        ("connect", "client_secret_key"),
    ],
)
def test_half_a_set_of_keys_is_refused(ends, side, key):
    with pytest.raises(ConfigError, match=key):
        getattr(ends, side)(**{key: None})


@pytest.mark.parametrize("text", ["hunter2", "#" * 40, "é" * 40])
def test_a_damaged_key_is_named_but_not_shown(ends, monkeypatch, text):
    monkeypatch.setenv("ROBOT_KEY", text)
    with pytest.raises(ConfigError, match="ROBOT_KEY does not hold a CURVE key") as caught:
        ends.connect(client_secret_key={"env": "ROBOT_KEY"})
    assert text not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "learner.invalid"])
def test_beyond_loopback_a_server_needs_keys_or_insecure(ends, monkeypatch, host):
    class WouldBind(Exception):
        pass

    def stop(*_):
        raise WouldBind

    # A test may not open a port to the network, so it stops where the socket would be made.
    monkeypatch.setattr(transport, "ServerEndpoint", stop)
    ends.table["address"] = f"tcp://{host}:7776"
    with pytest.raises(ConfigError, match="insecure = true"):
        ends.listen(**NO_KEYS)
    for keys in ({}, NO_KEYS | {"insecure": True}):
        with pytest.raises(WouldBind):
            ends.listen(**keys)
