import json
import shutil
import socket
import traceback

import pytest

from relayrl_core import ConfigError, evaluate, hide_secrets, main, train
from tests.processes import write_config
from tests.tasks import small_run

SIMULATOR = """
import gymnasium

def make(api_key, url="postgres://ann:s3cr3t-two@db/plant"):
    assert (api_key, url) == ("s3cr3t-one", "postgres://ann:s3cr3t-two@db/plant"), f"I was given {api_key}."
    return gymnasium.make("CartPole-v1")

def wrap(env, login):
    assert login == {"password": "s3cr3t-three"}
    return env
"""


def config_with(folder, kwargs, password="s3cr3t-three", **more):
    (folder / "simulator.py").write_text(SIMULATOR)
    wrappers = [{"name": "simulator.py:wrap", "kwargs": {"login": {"password": password}}}]
    env = {"id": "simulator.py:make", "kwargs": kwargs, "wrappers": wrappers}
    return write_config(folder / "c.toml", small_run(64, env=env, **more))


def leaks(folder):
    return [file.name for file in folder.rglob("*") if file.is_file() and b"s3cr3t" in file.read_bytes()]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (
            {"apiKey": "a", "AWS_SECRET": "a", "password": 1234},
            {"apiKey": "#", "AWS_SECRET": "#", "password": "#"},
        ),
        ({"headers": {"X-Team": "a"}}, {"headers": {"X-Team": "#"}}),
        ({"url": "redis://:p@s/s@db:1/0"}, {"url": "redis://#@db:1/0"}),
        ({"url": "https://t0ken@host/a?n=1&access_token=b"}, {"url": "https://#@host/a?n=1&access_token=#"}),
        ({"dsn": "ann:pw@tcp(db)/a"}, {"dsn": "#@tcp(db)/a"}),
        ({"dsn": "Server=db;Pwd=a;Port=1"}, {"dsn": "Server=db;Pwd=#;Port=1"}),
        ({"run": "sim --token a -n 1"}, {"run": "sim --token # -n 1"}),
        ({"run": ["sim", "--api-key", "a", "b"]}, {"run": ["sim", "--api-key", "#", "b"]}),
        ({"monkey": "a", "obs_key": "a", "pad_token": 0, "author": "a", "key_file": "a"}, None),
        ({"token": {"env": "NAME"}, "url": "http://host:80/a@b?n=1", "id": "a.b:C-v0"}, None),
    ],
    ids=str,
)
def test_secrets_are_known_by_name_and_by_place(given, shown):
    hidden = hide_secrets(given)
    assert json.dumps(hidden).replace("<hidden>", "#") == json.dumps(shown or given)
    assert hide_secrets(hidden) == hidden


def test_typed_secrets_stay_with_their_owner(tmp_path, monkeypatch, capsys):
    kwargs = {"api_key": "s3cr3t-one", "url": "postgres://ann:s3cr3t-two@db/plant"}
    config, run = config_with(tmp_path, kwargs, run={"eval_steps": 64, "eval_episodes": 1}), tmp_path / "run"
    for words in (["train", config, "--out", run], ["check", config, "--json"], ["inspect", run]):
        assert main(list(map(str, words))) == 0
    assert "s3cr3t" not in str(capsys.readouterr())
    assert leaks(run) == ["config.toml"] and (run / "config.toml").stat().st_mode & 0o077 == 0
    score = evaluate(shipped := shutil.copytree(run / "model", tmp_path / "elsewhere/shipped"), 1)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert evaluate(run, 1, trust=True) == score
    with pytest.raises(ConfigError, match=r"Add --set env.wrappers.0.kwargs.login.password=VALUE"):
        evaluate(shipped, 1, trust=True)
    given = [f"env.kwargs.{key}={value}" for key, value in kwargs.items()]
    given.append("env.wrappers.0.kwargs.login.password=s3cr3t-three")
    assert evaluate(shipped, 1, trust=True, overrides=given) == score


def test_references_are_read_and_only_they_are_stored(tmp_path, monkeypatch):
    (tmp_path / "password").write_text("s3cr3t-three\n")
    config = config_with(tmp_path, {"api_key": {"env": "SIMULATOR_KEY"}}, {"file": "password"})
    with pytest.raises(ConfigError, match="no secret in the environment variable SIMULATOR_KEY"):
        train(config, tmp_path / "run")
    monkeypatch.setenv("SIMULATOR_KEY", "s3cr3t-one")
    assert evaluate(train(config, tmp_path / "run").model, 1).episodes == 1
    assert not leaks(tmp_path / "run")


@pytest.mark.parametrize("key", ["s3cr3t-typed", {"env": "SIMULATOR_KEY"}], ids=str)
def test_an_environments_error_does_not_repeat_a_secret(tmp_path, monkeypatch, key):
    monkeypatch.setenv("SIMULATOR_KEY", "s3cr3t-named")
    with pytest.raises(ConfigError, match="I was given <hidden>") as failure:
        train(config_with(tmp_path, {"api_key": key}), tmp_path / "run")
    text = "".join(traceback.format_exception(failure.value))
    assert "s3cr3t-typed" not in text and "s3cr3t-named" not in text


def test_inspect_and_convert_hide_what_a_bundle_holds(tmp_path, capsys):
    file = train(small_run(64), tmp_path / "run").model / "metadata.json"
    fields = json.loads(file.read_text())
    fields["relayrl"]["origin"]["env"]["kwargs"] = {"token": "s3cr3t-old", "size": 3}
    file.write_text(json.dumps(fields))
    run, copy = str(tmp_path / "run"), str(tmp_path / "copy")
    for words in (["inspect", run], ["convert", run, copy], ["convert", run, run]):
        assert main(words) == 0
    assert "s3cr3t" not in str(capsys.readouterr()) and not leaks(tmp_path)
    assert json.loads(file.read_text())["relayrl"]["origin"]["env"]["kwargs"]["size"] == 3


def test_a_password_in_a_monitors_address_is_not_shown(tmp_path, caplog, capsys):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        monitor = {"name": "otlp", "protocol": "http", "endpoint": f"http://ann:s3cr3t@{address}"}
        train(small_run(64, monitors=[monitor | {"timeout_seconds": 0.1}]), tmp_path)
    assert main(["inspect", str(tmp_path)]) == 0
    for text in (caplog.text, capsys.readouterr().out):
        assert f"<hidden>@{address}" in text and "s3cr3t" not in text


@pytest.mark.slow
def test_a_sweep_writes_no_secret_and_its_winner_trains(tmp_path):
    config, out = config_with(tmp_path, {"api_key": "s3cr3t-one"}), tmp_path / "sweep"
    assert main(["sweep", str(config), "--seeds", "1", "--out", str(out), "--set", "sweep.episodes=1"]) == 0
    assert leaks(out) == ["config.toml"]  # The run's own.
    assert train(out / "best.toml", tmp_path / "best").steps >= 64
