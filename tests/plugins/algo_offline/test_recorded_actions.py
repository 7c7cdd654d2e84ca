import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import Agent, ConfigError, Head, Spaces, load_model, train
from relayrl_nets import read_batches

SEEN, FREE = gym.Box(-1, 1, (1,)), gym.Box(-np.inf, np.inf, (1,))


def record(folder, action_space, rule):
    tables = {"sinks": [{"name": "arrow", "directory": str(folder / "rule")}]}
    with Agent(tables, observation_space=SEEN, action_space=action_space) as agent:
        actor = agent.new_actor()
        for x in np.random.default_rng(0).uniform(-1, 1, 200):
            actor.record([x], rule(x))
            actor.flag_last_action(0.0)
    return folder / "rule"


def clone(path, out, name="bc", updates=600, resume=False, run=(), **algorithm):
    tables = {"run": {"updates": updates, **dict(run)}, "data": {"path": str(path)}}
    algorithm |= {"name": name, "batch_size": 64, "network": {"hidden": [32], "activation": "tanh"}}
    return load_model(train(tables | {"algorithm": algorithm}, out, resume=resume).model)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "iql"])
def test_actions_without_bounds_are_cloned_at_any_scale(name, tmp_path):
    space = gym.Box(np.float32([-np.inf, -np.inf, 0, -np.inf, -4]), np.float32([np.inf] * 3 + [900, 4]))
    scale, offset = np.array([1e-3, 1e4, 1, 1, 1]), np.array([0, 0, 50, 800, 0])
    path = record(
        tmp_path, gym.Tuple([gym.Discrete(2), space]), lambda x: (int(x > 0), 3 * x * scale + offset)
    )
    model = clone(path, tmp_path / "run", name)
    for x in (-0.5, 0.8):
        choice, action = model.act([x])
        assert choice == (x > 0)
        np.testing.assert_allclose((action - offset) / scale, 3 * x, atol=0.2)


@pytest.mark.slow
def test_a_clones_scale_survives_a_resume_and_a_new_start(tmp_path):
    path = record(tmp_path, FREE, lambda x: [3000 * x + 500])
    first = clone(path, tmp_path / "run").act([0.8])
    assert first == pytest.approx(2900, abs=200)
    for number, source in enumerate([tmp_path / "run", tmp_path / "run/model"]):
        again = clone(path, tmp_path / str(number), updates=1, run={"start_from": source}, learning_rate=0.0)
        assert again.act([0.8]) == pytest.approx(first, rel=1e-4)
    resumed = clone(path, tmp_path / "run", updates=601, resume=True, learning_rate=0.0)
    assert resumed.act([0.8]) == pytest.approx(first, rel=1e-4)


def read(path, action_space):
    spaces = Spaces(SEEN, action_space)
    batches = list(read_batches(path, spaces, Head(spaces.actions)))
    return (np.concatenate([getattr(b, field)[""] for b in batches]) for field in ("observations", "actions"))


@pytest.mark.slow
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, np.inf), (-np.inf, 0.5)])
def test_actions_past_their_bounds_are_clipped(low, high, tmp_path):
    seen, actions = read(record(tmp_path, FREE, lambda x: [1.5 * x]), gym.Box(low, high, (1,)))
    np.testing.assert_allclose(actions, (1.5 * seen).clip(low, high), atol=1e-6)


@pytest.mark.parametrize("factor", [8, 180])
def test_actions_in_other_units_are_refused(factor, tmp_path):
    with pytest.raises(ConfigError, match=r"outside .*space.*units"):
        read(record(tmp_path, FREE, lambda x: [factor * x]), gym.Box(-1, 1, (1,)))
