import subprocess
import sys
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces as gym
from pettingzoo.test import api_test

from relayrl_core import ConfigError, evaluate, load_model, read_progress, read_trajectories, train
from tests.processes import environment, relayrl_json

TICTACTOE = {"name": "pettingzoo", "id": "classic/tictactoe-v3", "count": 16}
PPO = {"name": "ppo", "n_steps": 32, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3}
# The mover, the rewards of a, b, c and d, and who leaves.
SCRIPT = [
    ("a", (0, 1, 0, 0), ""),
    ("a", (2, 0, 0, 0), ""),
    ("b", (4, 0, 0, 0), ""),
    ("c", (0, 8, 0, 0), "b"),
    ("a", (16, 0, 32, 64), "acd"),
]


class Scripted(pettingzoo.AECEnv):
    """All see the number of moves so far. `a` moves twice running, `b` leaves early, and `d` never moves."""

    metadata, possible_agents = {"name": "scripted"}, list("abcd")
    seeing, acting = gym.Box(0, 9, (1,)), gym.Discrete(2)

    def observation_space(self, agent):
        return self.seeing

    def action_space(self, agent):
        return self.acting

    def observe(self, agent):
        return np.float32([self.moves])

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list("abcd"), 0, "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("abcd", 0), dict.fromkeys("abcd", 0)
        self.terminations, self.truncations = dict.fromkeys("abcd", False), dict.fromkeys("abcd", False)
        self.infos = {agent: {"action_mask": np.int8([0, 1])} for agent in "abcd"}

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            self._was_dead_step(action)
            return
        mover, rewards, leaving = SCRIPT[self.moves]
        assert (mover, action) == (self.agent_selection, 1)
        self.moves, self._cumulative_rewards[mover] = self.moves + 1, 0
        self.rewards = {agent: rewards["abcd".index(agent)] for agent in self.agents}
        self._accumulate_rewards()
        (self.terminations if leaving == "b" else self.truncations).update(dict.fromkeys(leaving, True))
        self.agent_selection = SCRIPT[self.moves % 5][0]
        self._deads_step_first()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_steps", [1, 50])
def test_a_scripted_game_is_recorded_as_worked_by_hand(n_steps, tmp_path):
    api_test(Scripted())
    sinks, algorithm = (
        [{"name": "csv", "directory": str(tmp_path / "log")}],
        {"name": "ippo", "n_steps": n_steps},
    )
    report = train(
        {"run": {"steps": 20}, "env": {"count": 2}, "algorithm": algorithm, "sinks": sinks},
        tmp_path / "run",
        env=Scripted,
    )
    found = [
        (
            t.agent,
            t.episode,
            t.observations.ravel().tolist(),
            t.rewards.tolist(),
            t.final_observation[0],
            t.terminated,
            t.truncated,
        )
        for t in read_trajectories(tmp_path / "log")
    ]
    game = [
        ("a", [0, 1, 4], [0, 6, 16], 5, False, True),
        ("b", [2], [9], 4, True, False),
        ("c", [3], [32], 5, False, True),
    ]
    assert sorted(found) == sorted(
        [(agent, episode, *rest) for agent, *rest in game for episode in (0, 1)] * 2
    )
    assert (report.steps, report.episodes, report.metrics["mean_length"]) == (20, 4, 5)


def test_a_step_limit_cuts_a_game(tmp_path):
    model = train({"run": {"steps": 5}, "algorithm": {"name": "ippo"}}, tmp_path, env=Scripted).model
    cut = evaluate(model, 2, env=Scripted, overrides=["eval.max_episode_steps=3"])
    assert (cut.mean_length, cut.mean_return) == (3, (6 + 1) / 2)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    tables = {
        "run": {"steps": 3000, "eval_steps": 4000},
        "env": TICTACTOE,
        "algorithm": PPO,
        "self_play": {"pool": 3, "snapshot_steps": 1000},
    }
    train(tables, folder := tmp_path_factory.mktemp("run"))
    before = sorted(int(each.name) for each in (folder / "pool").iterdir())
    (folder / "pool/9999").mkdir()  # A damaged member is passed over, and left as it is.
    train(tables | {"run": tables["run"] | {"steps": 3400}}, folder, resume=True)
    assert sorted(int(each.name) for each in (folder / "pool").iterdir()) == [*before, 9999]
    (folder / "pool/9999").rmdir()
    train(tables | {"run": tables["run"] | {"steps": 9000}}, folder, resume=True)
    return folder


@pytest.mark.slow
def test_self_play_learns_keeps_its_pool_small_and_reports_wins(played):
    assert [int(each.name) // 1000 for each in sorted((played / "pool").iterdir())] == [7, 8, 9]
    *_, last = read_progress(played / "progress.csv")
    assert 0 < float(last["win_rate"]) < 1
    assert sum(float(last[f"eval_{name}"]) for name in ("wins", "draws", "losses")) == 10
    found = relayrl_json("eval", played / "best", "--opponent", "random", "--episodes", 200)
    assert found["wins"] + found["draws"] + found["losses"] == 200
    assert found["wins"] > 125  # Chance wins 87.
    assert found["mean_return"] == pytest.approx((found["wins"] - found["losses"]) / 200)


@pytest.mark.slow
def test_a_person_can_play_it(played):
    program = [sys.executable, Path(__file__).parents[3] / "examples/play.py", played]
    done = subprocess.run(
        program,
        input="\n".join("012345678" * 5),
        capture_output=True,
        text=True,
        env=environment(),
        check=True,
    )
    assert done.stdout.splitlines()[-1] in ("You win.", "You lose.", "A draw.")


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", [TICTACTOE | {"workers": 2}, {"name": "pettingzoo", "id": "classic/rps-v2", "count": 4}]
)
def test_only_the_present_models_moves_are_learned_from(env, tmp_path):
    algorithm, sinks = (
        PPO
        | {
            "learning_rate": 0.0,
            "normalize_observations": False,
            "network": {"memory": "gru", "memory_size": 8},
        },
        [{"name": "arrow", "directory": str(tmp_path / "log")}],
    )
    tables = {
        "run": {"steps": 600},
        "env": env,
        "algorithm": algorithm,
        "self_play": {"latest_share": 0},
        "sinks": sinks,
    }
    report = train(tables, tmp_path / "run")
    whole = [each for each in read_trajectories(tmp_path / "log") if each.terminated or each.truncated]
    assert len(whole) == report.episodes
    assert len({each.agent for each in whole}) == 2
    assert all(each.masks is None or each.masks[np.arange(len(each)), each.actions].all() for each in whole)
    assert report.metrics["approx_kl"] < 1e-10
    against = evaluate(report.model, 4, opponent=load_model(report.model))
    assert against.wins + against.draws + against.losses == 4


def test_an_opponent_needs_a_game(tmp_path):
    with pytest.raises(ConfigError, match="several players"):
        train(
            {"run": {"steps": 9}, "env": {"id": "CartPole-v1"}, "algorithm": PPO, "self_play": {}}, tmp_path
        )
