import logging
import shutil

import gymnasium as gym
import numpy as np
import pytest

from relayrl_core import Agent, ModelError, evaluate, load_model, main, train

SEEN = np.float32([1])


class Levers(gym.Env):
    """One of two levers pays. Which one may be scheduled, and so differ from the evaluation's."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, paying=0.0, prize=1.0):
        self.paying, self.prize = paying, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return SEEN.copy(), {}

    def step(self, action):
        return SEEN.copy(), self.prize * float(action == (self.paying > 0.15)), True, False, {}


def tables(steps, run=(), **env):
    return {
        "run": {"steps": steps, "eval_steps": 256, "eval_episodes": 1, "threads": 1, **dict(run)},
        "env": {"id": f"{__name__}:Levers", **env},
        "algorithm": {"name": "ppo", "n_steps": 64, "learning_rate": 1e-3, "ent_coef": 0.2, "n_epochs": 2},
    }


FALLING = {"schedules": {"paying": {"start": 0.0, "end": 1.0}}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fallen")
    train(tables(3072, {"keep": 1, "checkpoint_steps": 2816}, **FALLING), folder)
    assert (load_model(folder / "best").act(SEEN), load_model(folder / "model").act(SEEN)) == (0, 1)
    return folder


@pytest.fixture
def fallen(trained, tmp_path):
    """A run whose best model earns 1 in evaluation, and whose last earns 0."""
    return shutil.copytree(trained, tmp_path / "run")


@pytest.mark.slow
def test_a_fallen_runs_folder_gives_its_best_and_says_how_to_get_the_last(fallen, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        assert evaluate(fallen, 1, trust=True).mean_return == 1
    assert f"Using {fallen / 'best'}, which scored 1.00" in caplog.text
    assert f"give {fallen / 'model'}" in caplog.text
    assert evaluate(fallen / "model", 1, trust=True).mean_return == 0
    assert main(["convert", str(fallen), str(tmp_path / "shipped")]) == 0
    assert load_model(tmp_path / "shipped").act(SEEN) == 0
    with Agent(model=fallen) as agent:
        assert agent.new_actor().request_action(SEEN).value == 0


def test_a_new_run_starts_from_the_last_model(fallen, tmp_path):
    train(tables(2, {"start_from": fallen}), tmp_path / "new")
    assert load_model(tmp_path / "new" / "model").act(SEEN) == 1


def test_a_rolled_back_run_gives_the_weights_that_were_asked_for(fallen):
    assert main(["rollback", str(fallen), "--to", "2816"]) == 0
    assert load_model(fallen).id == load_model(fallen / "model").id != load_model(fallen / "best").id


@pytest.mark.parametrize(("run", "gives"), [({}, "best"), ({"eval_episodes": 2}, "model")])
def test_a_resume_keeps_the_lead_only_under_the_same_scoring(fallen, run, gives):
    train(tables(3072, run, **FALLING), fallen, resume=True)
    assert load_model(fallen).id == load_model(fallen / gives).id


def test_a_best_that_earns_nothing_on_the_resumed_task_is_replaced(fallen):
    train(tables(3328, kwargs={"paying": 1, "prize": 0.5}), fallen, resume=True)
    assert evaluate(fallen / "best", 1).mean_return == 0.5
    assert load_model(fallen).id == load_model(fallen / "model").id


def test_a_best_that_still_leads_records_the_resumed_task_and_its_score_there(fallen):
    train(tables(3136, kwargs={"prize": 0.25}), fallen, resume=True)
    assert load_model(fallen).metadata.meaning.origin["eval_return"] == 0.25
    assert evaluate(fallen, 1).mean_return == 0.25


def test_a_damaged_record_of_the_lead_is_refused_with_both_ways_out(fallen):
    (fallen / "best" / "lead.json").write_text("{")
    with pytest.raises(ModelError, match=r"damaged. Give .*best for the best model, or .*model for the last"):
        load_model(fallen)
    assert [load_model(fallen / name).act(SEEN) for name in ("best", "model")] == [0, 1]
