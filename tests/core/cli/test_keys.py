import pytest
import zmq

from tests.processes import relayrl, relayrl_json


def test_a_pair_matches_and_its_secret_is_private_and_unprinted(tmp_path):
    done = relayrl("keys", "pair", "keys/server", "keys/robot.1", cwd=tmp_path)
    secrets = set()
    for name in ("server", "robot.1"):
        secret, public = (tmp_path / "keys" / f"{name}{end}" for end in (".key", ".pub"))
        assert zmq.curve_public(secret.read_bytes().strip()) == public.read_bytes().strip()
        assert secret.stat().st_mode & 0o777 == 0o600
        assert secret.read_text().strip() not in done.stdout + done.stderr
        secrets.add(secret.read_text())
    assert len(secrets) == 2


def test_a_shared_key_is_32_bytes_of_hex(tmp_path):
    assert relayrl_json("keys", "shared", "link", cwd=tmp_path) == {"secret": ["link.key"], "public": []}
    assert len(bytes.fromhex((tmp_path / "link.key").read_text())) == 32
    assert (tmp_path / "link.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_failure_overwrites_nothing_and_leaves_nothing(tmp_path):
    (tmp_path / "b.pub").write_text("mine")
    assert "b.pub exists" in relayrl("keys", "pair", "a", "b", cwd=tmp_path, status=2).stderr
    assert "cannot be written" in relayrl("keys", "pair", "a", "b.pub/c", cwd=tmp_path, status=2).stderr
    assert (
        "no key pairs" in relayrl("keys", "pair", "a", "--transport", "nats", cwd=tmp_path, status=2).stderr
    )
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("b.pub", "mine")]
