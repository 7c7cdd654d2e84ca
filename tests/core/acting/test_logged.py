import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, InputError, Trajectory, evaluate, load_model, train
from relayrl_core.builtin.evaluation import logged
from relayrl_core.builtin.evaluation.interval import interval
from tests.processes import relayrl, relayrl_json
from tests.tasks import linear_onnx

CLICKS = np.array([[0.1, 0.5], [0.4, 0.2]])  # By context and action.


def log(seed, count=400, first=0.7):
    """The logger takes action 0 with that probability. The candidate's logits are the observation."""
    rng = np.random.default_rng(seed)
    for number, context in enumerate(rng.integers(2, size=count)):
        action = int(rng.random() > first)
        yield Trajectory(
            id=f"a-{number}-0",
            actor_id="a",
            observations=np.float32([[context, 1 - context, 0, 0]]),
            actions=np.array([action]),
            rewards=np.float32([rng.random() < CLICKS[context, action]]),
            versions=np.zeros(1, np.int64),
            log_probs=np.log(np.float32([1 - first if action else first])),
            terminated=True,
        )


@pytest.mark.slow
@pytest.mark.parametrize(("sample", "truth"), [(False, 0.45), (True, 0.15 + 0.3 / (1 + np.exp(-1)))])
def test_the_interval_covers_the_truth(sample, truth, monkeypatch, caplog):
    monkeypatch.setattr(logged, "read_trajectories", log)
    model = load_model(linear_onnx())
    found = [logged.estimate(model, seed, sample) for seed in range(100)]
    assert sum(each["low"] <= truth <= each["high"] for each in found) >= 90
    assert max(each["high"] - each["low"] for each in found) < 0.2
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "chances", "clicks"),
    [
        (1000, [0.1, 0.1], [0.01, 0.01]),
        (100, [0.5, 0.5], [0.01, 0.01]),  # Most of these logs have no click.
        (1000, [0.9, 0.01], [0.01, 0.01]),
        (1000, [0.9, 0.01], [0.002, 0.1]),  # The clicks are where the log seldom goes,
        (400, [0.9, 0.001], [0.01, 0.5]),  # or hardly ever.
    ],
)
def test_the_interval_covers_rare_clicks(count, chances, clicks):
    """By context, the logger takes the model's action with one of `chances`, and that earns one of `clicks`."""

    def rare(seed):
        rng = np.random.default_rng(seed)
        context = rng.integers(2, size=count)
        chance = np.take(chances, context)
        weights = np.where(rng.random(count) < chance, 1 / chance, 0)
        return interval(weights, (rng.random(count) < np.take(clicks, context)).astype(float))

    found = [rare(seed) for seed in range(200)]
    assert sum(low <= np.mean(clicks) <= high for low, high in found) >= 190
    assert all(0 <= low < high for low, high in found)


def test_with_equal_weights_the_interval_is_clopper_and_pearsons():
    assert interval(np.ones(100), np.zeros(100)) == pytest.approx((0, 1 - 0.025 ** (1 / 100)), abs=1e-3)
    assert interval(np.ones(1000), np.arange(1000) < 10) == pytest.approx((0.0048, 0.0183), abs=2e-4)


@pytest.mark.parametrize(
    ("options", "words"), [({"count": 20}, "worth only"), ({"first": 1.0}, "covers only about 5")]
)
def test_a_thin_log_gets_a_warning(options, words, monkeypatch, caplog):
    monkeypatch.setattr(logged, "read_trajectories", lambda seed: log(seed, **options))
    logged.estimate(load_model(linear_onnx()), 0, False)
    assert words in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_model_on_its_own_episodes_has_equal_weights(name, tmp_path):
    algorithm = {"name": name, "log_std_init": -3} | (
        {"learning_starts": 0} if name == "sac" else {"network": {"memory": "gru"}}
    )
    model = train(
        {"run": {"steps": 1}, "env": {"id": "Pendulum-v1"}, "algorithm": algorithm}, tmp_path / "run"
    ).model
    with Agent(
        {"sinks": [{"name": "arrow", "directory": str(tmp_path / "log")}], "agent": {"max_traj_length": 70}},
        model,
    ) as agent:
        actor = agent.new_actor(deterministic=False)
        actor.set_env("Pendulum-v1")
        played = actor.run_env_eval(3)
    found = logged.estimate(load_model(model), tmp_path / "log", True)
    assert (found["effective_samples"], found["mean_return"]) == pytest.approx(
        (3, played.mean_return), rel=1e-3
    )
    assert evaluate(model, 1).episodes == 1
    with pytest.raises(InputError, match="--sample"):
        logged.estimate(load_model(model), tmp_path / "log", False)


@pytest.mark.slow
def test_the_command_needs_log_probabilities(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(linear_onnx())
    for folder in ("drawn", "best"):
        with Agent(
            {"sinks": [{"name": "csv", "directory": str(tmp_path / folder)}]},
            model,
            action_space=gym.Discrete(2),
        ) as agent:
            for key in map(str, range(99)):
                agent.reward(key, agent.decide([0, 1, 0, 0], key, deterministic=folder == "best").value)
    assert relayrl_json("eval", model, "--logged", tmp_path / "drawn")["mean_return"] == pytest.approx(1)
    assert "no log-probabilities" in relayrl("eval", model, "--logged", tmp_path / "best", status=2).stderr
