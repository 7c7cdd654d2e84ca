import contextlib
import logging
import sys

import numpy as np
import pytest
import torch

from relayrl_core import (
    SOLE_AGENT,
    ConfigError,
    Context,
    RelayError,
    evaluate,
    load_model,
    read_trajectories,
    train,
)
from tests.parts import chosen

pytestmark = pytest.mark.slow
ONLY_ONCE = """
import torch

made = []


class Simulator:
    num_envs, num_actions, device = 4, 1, "cpu"

    def __init__(self):
        made.append(self)
        if len(made) > 1:
            raise RuntimeError("A simulation context already exists")

    def get_observations(self):
        return {"policy": torch.rand(4, 1)}

    def step(self, actions):
        return self.get_observations(), torch.ones(4), torch.ones(4), {"log": {"speed": 2}}
"""


def tables(name="Counter", steps=48, algorithm=None, run=None, **env):
    return {
        "run": {"steps": steps, "threads": 1, **(run or {})},
        "env": {"name": "rsl_rl", "id": f"tests.batched:{name}", "count": 4, **env},
        "algorithm": algorithm or {"name": "ppo", "n_steps": 6},
    }


@pytest.fixture
def counter():
    """The class that a config's id gives."""
    return chosen("env", name="rsl_rl", id="tests.batched:Counter").config.id.load()


def opened(copies=2, context=None, **keys):
    choice = chosen("env", name="rsl_rl", id="tests.batched:Counter", **keys)
    return contextlib.closing(choice.build(Context(copies=copies, **(context or {}))))


@pytest.mark.parametrize("finals", [False, True])
def test_a_time_out_is_a_truncation_and_no_final_observation_is_invented(finals, tmp_path):
    config = tables(kwargs={"finals": finals}) | {
        "sinks": [{"name": "csv", "directory": str(tmp_path / "log")}]
    }
    report = train(config, tmp_path / "run")
    assert (report.episodes, report.updates, report.stale_steps, report.mean_return) == (16, 2, 0, 6)
    episodes = list(read_trajectories(tmp_path / "log"))
    assert sorted((each.terminated, each.truncated) for each in episodes) == [(0, 1)] * 8 + [(1, 0)] * 8
    for each in episodes:
        assert each.rewards.tolist() == [1, 2, 3] and each.observations["policy"][:, 0].tolist() == [0, 1, 2]
        assert each.final_observation["policy"][0] == 3 if finals else each.final_observation is None


def test_a_group_that_is_left_out_need_not_have_a_final_observation(counter, monkeypatch, tmp_path):
    def step(self, actions, whole=counter.step):
        *results, extras = whole(self, actions)
        return *results, extras | {"final_obs": results[0].select("policy")}

    monkeypatch.setattr(counter, "step", step)
    with pytest.raises(RelayError, match=r'"critic" is missing from .*final_obs.* env.groups'):
        train(tables(), tmp_path / "all")
    model = load_model(train(tables(groups=["policy"]), tmp_path / "some").model)
    assert model.act({"policy": np.zeros(2, np.float32)}).shape == (2,)


def test_the_reward_before_a_time_out_is_learned_and_actions_have_no_bounds(tmp_path):
    algorithm = {"name": "ppo", "n_steps": 2, "gamma": 0.0, "learning_rate": 0.01, "clip_range": 0.5}
    model = load_model(train(tables("Aim", 5000, algorithm, count=128), tmp_path).model)
    action = model.act({"policy": np.float32([0, 3]), "critic": np.full(3, 0.5, np.float32)})
    np.testing.assert_allclose(action, [3, 3], atol=0.5)


def test_a_time_out_is_valued_by_the_observation_before_it_and_never_by_the_next_episodes():
    from relayrl_core import Collector, build_learner, check_config, make_backend, read_document

    config = check_config(read_document(tables()))
    with opened(4) as env:
        collector = Collector.start(env, make_backend(None), config.copies, 0)
        collector.use(build_learner(config.for_task(env.task), env.task).models())
        collector.run(16)
        (batch,) = collector.take().batches.values()
    learned = config.env.config.for_learning(batch).learnable()
    assert learned.lengths.tolist() == [3, 1] * 4
    assert learned.final_observations["policy"][:, 0].tolist() == [2, 1] * 4


def test_logged_terms_and_extras_become_metrics(tmp_path):
    schedules = {"difficulty": {"start": 0.5, "end": 0.5}}
    metrics = train(tables(schedules=schedules), tmp_path).metrics
    assert (metrics["info.Episode/length"], metrics["info.level"], metrics["success_rate"]) == (3, 0.5, 0.5)
    assert "info.Episode/length" in (tmp_path / "progress.csv").read_text()


def test_a_term_that_is_no_number_is_named_and_the_rest_are_kept(caplog):
    with opened() as env:
        env.reset([0, 1])
        terms = {
            "phase": "swing",
            "none": torch.zeros(0),
            "x" * 200: 1,
            "height": (held := torch.tensor([1.0, 2])),
        }
        env.first.simulator.extras["log"] |= terms
        for _ in range(2):
            env.step({SOLE_AGENT: {"": np.zeros((2, 2), np.float32)}})
            held += 1
        assert (env.take_metrics(), env.take_metrics()) == ({"info.height": [1.5, 2.5]}, {})
    assert caplog.text.count("is not reported") == 2 and "info.phase" in caplog.text


def test_an_evaluation_does_not_change_training_and_a_run_resumes(tmp_path):
    plain = train(tables(), tmp_path / "plain")
    scored = train(tables(run={"eval_steps": 24, "eval_episodes": 2}), tmp_path / "scored")
    assert scored.metrics["value_loss"] == plain.metrics["value_loss"]
    assert evaluate(scored.model, 2).mean_return == 6
    assert evaluate(scored.model, 2, overrides=["eval.max_episode_steps=2"]).mean_return == 3
    assert train(tables(steps=72), tmp_path / "plain", resume=True).updates == 3


def test_a_simulator_that_opens_once_sets_the_count_and_is_evaluated_in_another_process(tmp_path, caplog):
    (tmp_path / "once.py").write_text(ONLY_ONCE)
    config = tables(id=f"{tmp_path}/once.py:Simulator")
    del config["env"]["count"]
    with caplog.at_level(logging.INFO, "relayrl"):
        report = train(config, tmp_path / "run")
    assert (report.updates, report.metrics["info.speed"]) == (2, 2) and "env.count is 4" in caplog.text
    assert evaluate(report.model, 3).mean_return == 1
    assert "tried in a new one" in caplog.text and "already exists" in caplog.text


def test_the_seed_and_the_size_are_passed_on_and_the_simulator_is_closed():
    with opened(5, {"seed": 7}) as env:
        simulator = env.first.simulator
        assert (simulator.num_envs, simulator.given_seed, simulator.closed) == (5, 7, False)
    assert simulator.closed


def test_training_copies_may_start_at_random_steps():
    for context, spread in (({}, 50), ({"training_copies": 500}, 1)):
        with opened(500, context, kwargs={"limit": 50}, init_at_random_ep_len=True) as env:
            ages = env.reset(range(500))[SOLE_AGENT].observations["policy"][:, 0]
        assert set(ages.tolist()) == set(range(spread))


def test_sac_needs_a_limit_on_the_actions(tmp_path):
    sac = {"name": "sac", "learning_starts": 40, "batch_size": 8, "network": {"hidden": [8]}}
    with pytest.raises(ConfigError, match="finite bounds"):
        train(tables(algorithm=sac), tmp_path)
    assert train(tables(algorithm=sac, action_limit=2), tmp_path).metrics["replay_steps"] == 48


@pytest.mark.parametrize("count", [1, 4])
def test_without_torch_a_run_stops_before_it_starts_and_names_the_package(count, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RelayError, match=r'needs torch. .* pip install "relayrl-env-rsl-rl\[torch\]"'):
        train(tables(count=count), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_tensors_on_a_device_go_there_and_back(counter, monkeypatch):
    class Remote(torch.Tensor):
        """As a tensor on a GPU, it refuses to be an array until it is copied."""

        def numpy(self, *, force=False):
            assert force
            return self.as_subclass(torch.Tensor).numpy(force=True)

    def step(self, actions):
        assert actions.device.type == "meta"
        groups = {key: group.as_subclass(Remote) for key, group in self.get_observations().items()}
        flags = torch.ones(2, 1).as_subclass(Remote)
        return (
            groups,
            torch.full((2,), 2.0, requires_grad=True).as_subclass(Remote),
            flags,
            {"time_outs": flags},
        )

    monkeypatch.setattr(counter, "device", "meta")
    monkeypatch.setattr(counter, "step", step)
    with opened() as env:
        env.reset([0, 1])
        outcome = env.step({SOLE_AGENT: {"": np.zeros((2, 2), np.float32)}})[SOLE_AGENT]
    assert (outcome.rewards.tolist(), outcome.truncated.tolist()) == ([2, 2], [True, True])


@pytest.mark.parametrize(
    ("keys", "method", "result", "message"),
    [
        ({"kwargs": {"num_envs": 3}}, None, None, "has 3 copies, but 4 .* Set env.count = 3"),
        ({"kwargs": {"gravity": 1}}, None, None, "cannot be made.*gravity"),
        ({"id": "tests.batched:Ragged"}, None, None, "lacks num_actions, device, get_observations"),
        ({"groups": ["actor"]}, None, None, 'env.groups has "actor", but .* are policy, critic'),
        ({"schedules": {"slope": 1}}, None, None, 'no attribute "slope"'),
        ({}, "get_observations", (torch.zeros(4, 2), {}), "gives a tuple, but it must give groups"),
        (
            {},
            "get_observations",
            {"policy": torch.zeros(3, 2)},
            '"policy" must be a tensor with a row for each',
        ),
        ({}, "step", (1, 2, 3, 4, {}), "must return observations, rewards, dones"),
        ({}, "step", ({}, 0, torch.zeros(3), {}), "dones must be true or false for each of its 4"),
        ({}, "pay", torch.nan, "NaN or an infinity as the reward"),
    ],
)
def test_a_mistake_is_named(keys, method, result, message, counter, monkeypatch, tmp_path):
    if method:
        monkeypatch.setattr(counter, method, lambda *_: result)
    with pytest.raises(RelayError, match=message):
        train(tables(**keys), tmp_path)
