"""Opponents in evaluations and videos, and self-play in other processes than the learner's."""

import contextlib

import imageio.v2
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces as gym

from relayrl_core import Offer, evaluate, read_trajectories, registry, train
from tests.links import started
from tests.processes import free_port, relayrl, write_config

DUEL = {"name": "pettingzoo", "id": f"{__name__}:Duel", "count": 4}
PPO = {"name": "ppo", "n_steps": 16, "batch_size": 64, "n_epochs": 2, "learning_rate": 1e-2, "ent_coef": 0.0}


class Duel(pettingzoo.ParallelEnv):
    """Both players name 0 or 1, eight times, and the higher number wins. The picture shows the right one's."""

    metadata, possible_agents = {"name": "duel"}, ("left", "right")
    seeing, acting = gym.Box(0, 1, (1,)), gym.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def observation_space(self, agent):
        return self.seeing

    def action_space(self, agent):
        return self.acting

    def reset(self, seed=None, options=None):
        self.agents, self.turn, self.shown = list(self.possible_agents), 0, 1
        return self.each(np.float32([1])), self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def step(self, actions):
        lead, self.turn, self.shown = (
            float(actions["left"] - actions["right"]),
            self.turn + 1,
            actions["right"],
        )
        self.agents = [] if self.turn == 8 else self.agents
        rewards = {"left": lead, "right": -lead}
        return self.each(np.float32([1])), rewards, self.each(self.turn == 8), self.each(False), self.each({})

    def render(self):
        return np.full((16, 16, 3), 255 * self.shown, np.uint8)


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    """It always names 1."""
    tables = {"run": {"steps": 1500}, "env": DUEL, "algorithm": PPO, "self_play": {}}
    return train(tables, tmp_path_factory.mktemp("run")).model


@pytest.mark.slow
def test_the_video_shows_the_game_against_the_opponent(champion, tmp_path):
    def darkest(**options):
        evaluate(champion, 1, video=tmp_path / "game.gif", **options)
        return min(int(frame[0, 0, 0]) for frame in imageio.v2.mimread(tmp_path / "game.gif"))

    assert (darkest(), darkest(opponent="random")) == (255, 0)


def test_the_opponent_runs_on_the_named_backend(champion, monkeypatch):
    class Refusing:
        def open(self, *_):
            raise AssertionError("The usual backend was used.")

    (usual,) = (
        entry for entry in registry().entries if (entry.kind, entry.offer.name) == ("backend", "onnx")
    )
    refusing = type(usual)("backend", Offer("onnx", None, lambda *_: Refusing()), usual.distribution)
    monkeypatch.setattr(registry(), "entries", [refusing if e is usual else e for e in registry().entries])
    found = evaluate(champion, 2, backend="numpy", opponent=champion)
    assert found.wins + found.draws + found.losses == 2


@pytest.mark.slow
@pytest.mark.parametrize("served", [False, True])
def test_collectors_play_against_the_learners_pool(served, tmp_path):
    tables = {
        "run": {"steps": 4000, "out": "run"},
        "env": DUEL,
        "algorithm": PPO,
        "self_play": {"latest_share": 0, "pool": 2, "snapshot_steps": 1500},
        "sinks": [{"name": "arrow", "directory": "log"}],
    }
    link = {"transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}}
    config = write_config(tmp_path / "run.toml", tables | (link if served else {"collectors": {"count": 1}}))
    with contextlib.ExitStack() as stack:
        if served:
            server = stack.enter_context(started("serve", "training", config, log=tmp_path / "log.txt"))
            plain = write_config(tmp_path / "plain.toml", {"env": DUEL} | link)
            assert "only the server has [self_play]" in relayrl("collect", plain, status=2).stderr
            relayrl("collect", config)
            assert server.wait(30) == 0
        else:
            train(config)
    assert sorted(int(each.name) // 1500 for each in (tmp_path / "run/pool").iterdir()) == [1, 2]
    pieces = list(read_trajectories(tmp_path / "log"))
    # Against itself both seats' moves would be stored, which is twice as many as the run's steps.
    assert sum(map(len, pieces)) < 1.25 * 4000
    assert {piece.agent for piece in pieces} == {"left", "right"}
    assert evaluate(tmp_path / "run", 10, opponent="random").wins == 10
