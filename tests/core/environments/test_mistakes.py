"""A mistake in the user's environment or config gets a few lines that lead to it."""

import pytest

from relayrl_core import ConfigError, main, train
from tests.processes import relayrl, write_config
from tests.tasks import small_run

SOURCE = """import numpy as np
from gymnasium import spaces
from tests.tasks import Counter

class Made(Counter):
    def __init__(self):
        assert 1 > 2

class Steps(Counter):
    def step(self, action):
        return {}["speed"]

class Old(Counter):
    def reset(self):
        pass

class Board(Counter):
    observation_space = spaces.Box(0, 1, (10, 10, 4), bool)
    def reset(self, *, seed=None, options=None):
        return np.ones((10, 10, 4), bool), {}
    def step(self, action):
        return self.reset()[0], 1, True, False, {}
"""


def config(folder, name, **tables):
    (folder / "mine.py").write_text(SOURCE)
    tables["env"] = {"id": f"mine.py:{name}", "count": 1} | tables.get("env", {})
    return str(write_config(folder / "c.toml", small_run(32, run={"out": "run"}, **tables)))


@pytest.mark.slow
@pytest.mark.parametrize("tables", [{}, {"env": {"workers": 1}}, {"collectors": {"count": 1}}], ids=str)
@pytest.mark.parametrize(
    ("name", "line", "words", "status"),
    [
        ("Made", 7, "AssertionError", 2),
        ("Steps", 11, "KeyError: 'speed'", 1),
        ("Old", 14, "takes no seed", 2),
    ],
)
def test_the_users_line_is_shown_and_no_folder_is_left(tmp_path, capfd, tables, name, line, words, status):
    assert main(["train", config(tmp_path, name, **tables)]) == status
    said = capfd.readouterr().err
    assert f"mine.py:{line}" in said and words in said
    assert len(said.splitlines()) <= 5 and "Traceback" not in said
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_check_steps_only_when_asked_and_shows_the_traceback_when_asked(tmp_path, capsys):
    file = config(tmp_path, "Steps")
    relayrl("check", file)
    assert "mine.py:11" in relayrl("check", file, "--step", status=1).stderr
    assert main(["check", file, "--step", "--traceback"]) == 1
    assert "Traceback (most recent call last)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tables", "hint"),
    [
        ({"env": {"n_envs": 4}}, "env.count"),
        ({"env": {"normalize": True}}, "algorithm.normalize_observations and algorithm.normalize_rewards"),
        ({"algorithm": {"tau": 0.1}}, "a key of .*sac.*, but not of ppo"),
        ({"run": {"n_timesteps": 1}}, "run.steps"),
    ],
)
def test_another_librarys_key_leads_to_ours(tmp_path, tables, hint):
    with pytest.raises(ConfigError, match=hint):
        train(small_run(**tables), tmp_path)


def test_an_image_that_gets_no_cnn_is_named_and_the_remedy_gives_it_one(tmp_path, caplog):
    assert main(["check", config(tmp_path, "Board")]) == 0
    assert "flattened for an MLP" in caplog.text and "DtypeObservation" in caplog.text
    caplog.clear()
    wrapper = {"name": "gymnasium.wrappers:DtypeObservation", "kwargs": {"dtype": "uint8"}}
    assert (
        b"Conv"
        in (train(config(tmp_path, "Board", env={"wrappers": [wrapper]})).model / "model.onnx").read_bytes()
    )
    assert "MLP" not in caplog.text
