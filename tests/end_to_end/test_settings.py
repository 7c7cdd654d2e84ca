"""Secrets, bounds, and a config file that is caught while being written."""

import attrs
import pytest

from relayrl_core import Agent, ConfigError, Secret, setting, within
from tests.processes import wait_for, write_config


@pytest.mark.parametrize("source", ["file", "env"])
def test_a_secret_is_read_without_white_space_and_an_empty_one_is_refused(source, tmp_path, monkeypatch):
    def read(text):
        (tmp_path / "token").write_text(text)
        monkeypatch.setenv("RELAYRL_TEST_TOKEN", text)
        return (
            Secret(file=tmp_path / "token") if source == "file" else Secret(env="RELAYRL_TEST_TOKEN")
        ).read()

    assert read(" two words\r\n") == "two words"
    with pytest.raises(ConfigError, match="no secret"):
        read(" \n")


@pytest.mark.parametrize(
    ("check", "allowed", "refused"),
    [
        (within(1), 1, 0.999),
        (within(high=1), 1, 1.001),
        (within(above=0), 1e-9, 0),
        (within(1, 2), (1, 2), (1, 3)),
    ],
)
def test_bounds_hold_to_the_last_value(check, allowed, refused):
    config = attrs.make_class("Config", {"value": setting(check=check)})
    assert config(allowed).value == allowed
    with pytest.raises(ValueError, match="it must be"):
        config(refused)


def test_a_config_file_that_is_empty_for_a_moment_changes_nothing(tmp_path, caplog):
    file = write_config(tmp_path / "agent.toml", {"agent": {"watch_seconds": 0.01, "routers": 3}})
    with Agent(file) as agent:
        file.write_text("")
        wait_for(lambda: "the file is empty" in caplog.text, 20)
        assert agent.get_stats()["routers"] == 3
