import csv
import json

import numpy as np
import pytest

from relayrl_algo_bandit.config import BanditConfig
from relayrl_algo_bandit.learner import BanditLearner
from relayrl_core import ConfigError, evaluate, load_model, main, make_backend, train
from relayrl_core.testing import AlgorithmSuite
from tests.decisions import decisions, learner_for
from tests.plugins.format_source import drivers
from tests.shops import SPACES, Shelf, visit, worth

pytestmark = pytest.mark.slow
FIXED = {"observation": SPACES["observation"], "action": {"type": "Discrete", "n": 3}}


class TestBandit(AlgorithmSuite):
    steps = 600

    @pytest.fixture
    def build_learner(self):
        return lambda context: BanditLearner(BanditConfig(), context)


def clicks(rng, scores=worth):
    return lambda *asked: rng.random() < 1 / (1 + np.exp(3 - scores(*asked)))


def teach(learner, earn, count, rng, ask=lambda rng: visit(rng, 10)):
    for _ in range(count // 100):
        metrics = learner.learn(
            {"default": decisions(learner, [ask(rng) for _ in range(100)], earn, rng)}, 100, 0
        )
    return metrics


def opened(learner):
    return learner.models()["default"].snapshot().open(make_backend(None))


def skill(learner, scores):
    """The scores of its best choices, from 0 for chance to 1 for the best."""
    policy, rng, earned = opened(learner), np.random.default_rng(1), []
    for visitor, items in (visit(rng, 10) for _ in range(200)):
        gains = scores(visitor, items) - scores(visitor, items).mean()
        earned.append(
            (
                gains[policy.act({"observation": visitor, "candidates": items}, None, None)[1].value],
                gains.max(),
            )
        )
    return np.divide(*np.sum(earned, 0))


@pytest.fixture(scope="module")
def taught():
    """The learner, and its policy after its first 200 decisions."""
    learner, rng = learner_for(SPACES, name="bandit"), np.random.default_rng(0)
    teach(learner, clicks(rng), 200, rng)
    early = opened(learner)
    teach(learner, clicks(rng), 2800, rng)
    return learner, early


def test_it_learns_rare_clicks_and_explores_less_as_it_grows_sure(taught):
    learner, early = taught
    assert skill(learner, worth) > 0.95

    def surprise(policy, rng):
        asked = (
            {"observation": seen, "candidates": rows} for seen, rows in (visit(rng, 10) for _ in range(500))
        )
        return -np.mean([policy.act(each, None, rng)[1].log_prob for each in asked])

    assert (
        0
        < surprise(opened(learner), np.random.default_rng(2))
        < 0.6 * surprise(early, np.random.default_rng(2))
    )


def test_the_recorded_probabilities_are_true_and_shuffle_with_the_candidates(taught):
    policy, rng = taught[1], np.random.default_rng(0)
    items = np.array([[1, 0, 0], [0.95, 0, 0], [0.9, 0.1, 0], [-3, 0, 0]], np.float32)

    def draw(rows):
        columns = policy.spaces.observations.many([{"observation": [1, 0], "candidates": rows}])
        step = policy.decide({path: column.repeat(20_000, 0) for path, column in columns.items()}, None, rng)
        stated = np.zeros(4)
        stated[step.actions[""]] = np.exp(step.log_probs())
        return stated, np.bincount(step.actions[""]) / 20_000

    (stated, shares), (moved, _) = draw(items), draw(items[::-1])
    assert stated.sum() == pytest.approx(1, abs=1e-4) and 0.00249 < stated.min() < stated.max() < 0.95
    np.testing.assert_allclose(shares, stated, atol=0.012)
    np.testing.assert_allclose(moved[::-1], stated, rtol=1e-3)


def test_it_follows_a_world_that_turns_around(taught):
    def opposite(*asked):
        return -worth(*asked)

    (learner := learner_for(SPACES, name="bandit")).restore(taught[0].state())
    metrics = teach(learner, clicks(rng := np.random.default_rng(0), opposite), 1200, rng)
    assert skill(learner, opposite) > 0.85 and metrics["window"] < 1500


def test_the_network_learns_what_no_product_of_features_gives_in_any_units():
    def closeness(visitor, items):
        return -np.abs(items[:, 0] - visitor[0])

    learner, rng = learner_for(SPACES, name="bandit"), np.random.default_rng(0)
    teach(learner, lambda *asked: 5000 + 100 * (closeness(*asked) + rng.normal(0, 0.1)), 2500, rng)
    assert skill(learner, closeness) > 0.8  # The crossed features alone reach 0.3.
    _, action = opened(learner).act({"observation": [0, 0], "candidates": [[0, 0, 0], [1, 0, 0]]}, None, None)
    np.testing.assert_allclose(action.output, [5000, 4900], atol=40)


def test_a_model_is_the_prior_of_a_run_that_starts_from_it(taught):
    learner, rng = learner_for(SPACES | {"max_candidates": 50}, name="bandit"), np.random.default_rng(3)
    learner.start_from(taught[0].models(), None)
    teach(learner, clicks(rng), 100, rng)
    assert skill(learner, worth) > 0.93
    with pytest.raises(ConfigError, match=r"candidates with 3 features, but this run has .* 3 fixed actions"):
        learner_for(FIXED, name="bandit").start_from(taught[0].models(), None)
    with pytest.raises(ConfigError, match="only from a model that bandit trained"):
        learner.start_from(learner_for(SPACES, name="ppo").models(), None)


def test_until_rewards_differ_it_chooses_uniformly():
    learner, rng = learner_for(FIXED, name="bandit"), np.random.default_rng(0)
    assert teach(learner, lambda *_: np.zeros(3), 100, rng, lambda rng: (rng.normal(size=2), None)) is None
    assert opened(learner).act([1, 2], [1, 0, 1], rng)[1].log_prob == pytest.approx(np.log(0.5))


@pytest.mark.parametrize("mask", ["observation", "info"])
def test_it_learns_in_an_environment_with_masks(tmp_path, mask):
    tables = {"run": {"steps": 1000}, "algorithm": {"name": "bandit", "network": {"candidates": "items"}}}
    model = train(tables, tmp_path / "run", env=lambda: Shelf(mask=mask)).model
    assert evaluate(model, 200, env=lambda: Shelf(8, mask)).mean_return > 0.8


def test_it_learns_from_a_sorted_table(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (x, offer, int(rng.random() < 0.1 + 0.3 * (offer == 1 + (x > 0))))
        for x in rng.normal(size=1000)
        for offer in (1, 2)
    ]
    with (tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("x", "offer", "click"), *sorted(rows, key=lambda row: row[::-1])])
    columns = {"observation": "x", "action": "offer", "reward": "click"}
    tables = {"run": {"updates": 7}, "algorithm": {"name": "bandit"}}
    report = train(
        tables | {"data": {"path": str(tmp_path / "log.csv"), "columns": columns}}, tmp_path / "run"
    )
    model = load_model(report.model)
    assert [model.act([x]) for x in (-1, 1)] == [1, 2] and report.metrics["window"] == pytest.approx(
        2000, rel=0.05
    )
    np.testing.assert_allclose(model.forward([[-1], [1]]), [[0.4, 0.1], [0.1, 0.4]], atol=0.08)


def test_its_source_file_chooses_among_fewer_candidates_as_the_model_does(taught, tmp_path):
    bundle = taught[0].models()["default"].save(tmp_path / "bundle")
    assert main(["convert", str(bundle), str(tmp_path / "policy.h")]) == 0
    model, rng, questions, expected = load_model(bundle), np.random.default_rng(0), [], []
    for visitor, items in (visit(rng) for _ in range(30)):
        padded = np.vstack([items, np.zeros((20 - len(items), 3))])
        questions.append((0, [*padded.ravel(), *visitor, *(np.arange(20) < len(items))]))
        expected.append([0, model.act({"observation": visitor, "candidates": items})])
    assert drivers.ask(drivers.build_c(tmp_path, ["policy"], "gcc"), 1, questions) == ([0], expected)
    assert json.loads((bundle / "metadata.json").read_text())["output_shape"] == [1, 20]


@pytest.mark.parametrize(
    ("spaces", "problem"),
    [
        (FIXED | {"action": {"type": "Box", "low": 0, "high": 1, "shape": [1]}}, "bandit makes one choice"),
        (FIXED | {"observation": {"type": "Box", "shape": [3000]}}, "at most 2,048 of each"),
    ],
)
def test_spaces_that_it_cannot_serve_are_refused(spaces, problem):
    with pytest.raises(ConfigError, match=problem):
        learner_for(spaces, name="bandit")
