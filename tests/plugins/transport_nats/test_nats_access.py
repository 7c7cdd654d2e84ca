import base64
import binascii
import json
import logging
import subprocess
import traceback

import nkeys
import pytest

from relayrl_core import ConfigError, RelayError
from relayrl_transport_nats import transport
from tests.endpoints import Endpoints, drain, exchange, refusal
from tests.nats_server import NatsServer
from tests.processes import relayrl, write_config

RIGHT, WRONG = {"env": "RIGHT"}, {"env": "WRONG"}
TOKEN = 'authorization { token: "hunter2-right" }'


@pytest.fixture(autouse=True)
def no_secret_is_logged(monkeypatch, tmp_path, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RIGHT", "hunter2-right")
    monkeypatch.setenv("WRONG", "hunter2-wrong")
    caplog.set_level(logging.DEBUG)
    yield
    assert "hunter2" not in "".join(map(logging.Formatter().format, caplog.get_records("call")))


def check_access(config, right, refused):
    """`refused` pairs keys with a part of the error that they give."""
    with NatsServer(config=config) as broker, Endpoints("nats", address=broker.address) as ends:
        server = ends.listen(**right)
        for keys, problem in refused:
            with pytest.raises(RelayError, match=problem) as caught:
                ends.connect(seconds=2, **keys)
            assert "hunter2" not in "".join(traceback.format_exception(caught.value))
        assert drain(server) == []
        exchange(server, ends.connect(**right))


def test_a_token():
    check_access(TOKEN, {"token": RIGHT}, [({}, "refused our cred"), ({"token": WRONG}, "refused our cred")])


def test_a_user_and_password():
    check_access(
        'authorization { user: ann, password: "hunter2-right" }',
        {"user": "ann", "password": RIGHT},
        [({}, "refused our cred"), ({"user": "ann", "password": WRONG}, "refused our cred")],
    )


def test_the_documented_permissions_suffice_and_a_missing_one_is_named():
    config = """authorization { users: [
        { user: learner, password: "hunter2-right" }
        { user: actor, password: "hunter2-right", permissions: {
            publish: ["relayrl.*.up.>", "$JS.API.INFO"], subscribe: ["relayrl.*.down.>", "_INBOX.>"] } }
    ] }"""
    with (
        NatsServer(config=config) as broker,
        Endpoints("nats", address=broker.address, password=RIGHT) as ends,
    ):
        exchange(ends.listen(user="learner"), ends.connect(user="actor"))
        with pytest.raises(RelayError, match="permissions violation"):
            ends.listen(user="actor", subject="other")


def test_credentials_that_stop_working_end_in_an_error():
    with NatsServer(config=TOKEN) as broker, Endpoints("nats", address=broker.address, token=RIGHT) as ends:
        client = ends.connect()
        broker.kill()
        broker.config = 'authorization { token: "another" }'
        broker.start()
        refusal(client, "refused our credentials")


def nkey(kind, fill):
    """A key pair, with the prefix of an operator (14), an account (0) or a user (20)."""
    raw = bytes([18 << 3 | kind >> 2, (kind << 3 & 31) << 3]) + bytes([fill]) * 32
    seed = base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).rstrip(b"=")
    return nkeys.from_seed(bytearray(seed))


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": claims | {"version": 2}}
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()


def test_a_credentials_file(tmp_path):
    operator, system, account, other = nkey(14, 1), nkey(0, 2), nkey(0, 3), nkey(0, 4)
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = free | dict.fromkeys(["conn", "mem_storage", "disk_storage", "streams", "consumer"], -1)
    for name, issuer in (("right", account), ("wrong", other)):
        user = nkey(20, 5)
        (tmp_path / name).write_text(
            f"-----BEGIN NATS USER JWT-----\n{jwt(issuer, user, type='user', **free)}\n"
            "------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
        )
    config = f"""
        operator: {jwt(operator, operator, type="operator")}
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {{
            {system.public_key.decode()}: {jwt(operator, system, type="account")}
            {account.public_key.decode()}: {jwt(operator, account, type="account", limits=limits)}
        }}"""
    refused = [
        ({}, "refused our cred"),
        ({"credentials": {"file": "wrong"}}, "refused our cred"),
        ({"credentials": WRONG}, "does not hold a user's JWT"),
    ]
    check_access(config, {"credentials": {"file": "right"}}, refused)


def certify(name):
    subprocess.run(
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name} "
        f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem".split(),
        check=True,
        capture_output=True,
    )
    return {"tls_certificate": f"{name}.pem", "tls_key": {"file": f"{name}.key"}}


def test_tls_checks_the_broker_and_the_client():
    _, ours, strange = certify("broker"), certify("client"), certify("stranger")
    trust = {"tls_ca": "broker.pem"}
    check_access(
        'tls { cert_file: "broker.pem", key_file: "broker.key", ca_file: "client.pem", verify: true }',
        trust | ours,
        [
            (ours, "not trusted"),
            (ours | {"tls_ca": "stranger.pem"}, "not trusted"),
            (trust, "tls_certificate"),
            (trust | strange, "tls_certificate"),
            ({"tls_ca": "absent.pem"}, "tls_ca: cannot use"),
            (trust | ours | {"tls_key": strange["tls_key"]}, "tls_certificate: cannot use"),
        ],
    )


def test_tls_is_never_given_up_for_a_broker_without_it():
    certify("broker")
    check_access(TOKEN, {"token": RIGHT}, [({"token": RIGHT, "tls_ca": "broker.pem"}, "does not offer TLS")])


@pytest.mark.slow
@pytest.mark.parametrize(
    "address", ["nats://ann:hunter2@127.0.0.1", "nats://hunter2/x@127.0.0.1", "hunter2@localhost"]
)
def test_an_address_with_a_secret_is_refused_unshown(tmp_path, address):
    config = write_config(tmp_path / "run.toml", {"transport": {"name": "nats", "address": address}})
    done = relayrl("check", config, status=2)
    assert "may not hold a secret" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("address", "near"),
    [
        ("nats://127.0.0.9", True),
        ("tls://[::1]:1", True),
        ("nats://localhost", True),
        ("nats://0.0.0.0", False),
        ("nats://127.0.0.1.invalid:1", False),
    ],
)
def test_what_counts_as_loopback(address, near):
    assert transport.is_loopback(transport.host_of(address)) == near


def test_beyond_loopback_a_server_needs_authentication_or_insecure(monkeypatch):
    # A test may not reach the network, so a local broker stands for a far one.
    monkeypatch.setattr(transport, "is_loopback", lambda _: False)
    with NatsServer() as broker, Endpoints("nats", address=broker.address) as ends:
        with pytest.raises(ConfigError, match="insecure = true"):
            ends.listen()
        with pytest.raises(RelayError, match="lets anyone in"):
            ends.listen(token=RIGHT)
        exchange(ends.listen(insecure=True), ends.connect())
    check_access(TOKEN, {"token": RIGHT}, [])
