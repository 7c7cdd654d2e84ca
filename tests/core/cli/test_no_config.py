"""`relayrl train --env ID --steps N`."""

import logging
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import main, read_document, registry


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


class Idle(gymnasium.Env):
    def __init__(self, seen="vector", action="bounded", numbers=1):
        self.observation_space = gym.Box(0, 255, (3,) if seen == "vector" else (36, 36, 3), np.uint8)
        bounded, choice = gym.Box(-1, 1, (numbers,)), gym.Discrete(2)
        self.action_space = {
            "bounded": bounded,
            "unbounded": gym.Box(-np.inf, np.inf),
            "hybrid": gym.Tuple([choice, bounded]),
            "two choices": gym.Tuple([choice, choice, bounded]),
        }[action]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {}


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ([], "sac"),
        (["env.kwargs.action=hybrid"], "sac"),
        (["env.kwargs.action=unbounded"], "ppo"),
        (["env.kwargs.action=two choices"], "ppo"),
        (["env.kwargs.seen=image"], "ppo"),
        (["run.steps=10_000_000"], "ppo"),
        (["env.name=pettingzoo", "env.id=classic/rps-v2"], "ippo"),
    ],
)
def test_the_algorithm_follows_from_the_spaces_and_the_steps(given, name):
    overrides = [f"env.id={__name__}:Idle", "run.steps=1000", *given]
    chosen = registry().hook.relayrl_choose_settings(overrides=overrides)
    assert read_document({}, chosen).tables["algorithm"]["name"] == name


@pytest.mark.parametrize(
    ("limit", "numbers", "gamma"),
    [(10, 1, 0.96), (100, 4, 0.98), (500, 1, 0.99), (1000, 3, 0.995), (1000, 4, 0.99)],
)
def test_sacs_discount_follows_the_time_limit_and_the_actions_size(limit, numbers, gamma, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Idle-v0", Idle, max_episode_steps=limit)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    overrides = ["env.id=Idle-v0", "run.steps=1000", f"env.kwargs.numbers={numbers}"]
    chosen = registry().hook.relayrl_choose_settings(overrides=overrides)
    assert read_document({}, chosen).tables["algorithm"]["gamma"] == gamma


def test_it_says_what_it_chose_and_saves_that(caplog):
    caplog.set_level(logging.INFO, "relayrl")
    assert main(["train", "--env", "CartPole-v1", "--steps", "300"]) == 0
    tables = stored("runs/CartPole-v1")
    assert (tables["algorithm"]["name"], tables["algorithm"]["gamma"], tables["env"]["count"]) == (
        "ppo",
        0.99,
        8,
    )
    assert "ppo, since the actions are discrete" in caplog.text
    assert f"n_steps = {tables['algorithm']['n_steps']}" in caplog.text


def test_what_is_given_stands():
    flags = ["--algorithm", "dqn", "--set", "env.count=2", "--set", "algorithm.gamma=0.5", "--out", "mine"]
    assert main(["train", "--env", "CartPole-v1", "--steps", "20", *flags]) == 0
    tables = stored("mine")
    assert (tables["algorithm"]["name"], tables["algorithm"]["gamma"], tables["env"]["count"]) == (
        "dqn",
        0.5,
        2,
    )


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_init_writes_the_same_choices(env):
    flags = ["--env", env, "--steps", "40"]
    assert main(["train", *flags, "--out", "direct"]) == main(["init", *flags]) == 0
    assert main(["train", "relayrl.toml", "--out", "written"]) == 0
    assert stored("written") == stored("direct")


def test_a_resumed_run_keeps_its_choices():
    flags = ["train", "--env", "CartPole-v1", "--resume", "--steps"]
    assert main([*flags, "40", "--algorithm", "dqn", "--set", "env.count=2"]) == 0
    first = stored("runs/CartPole-v1")
    assert main([*flags, "80"]) == 0
    assert stored("runs/CartPole-v1") == first | {"run": first["run"] | {"steps": 80}}


def test_without_a_config_both_flags_are_needed(capsys):
    assert main(["train", "--env", "CartPole-v1"]) == 2
    assert "both --env and --steps" in capsys.readouterr().err
