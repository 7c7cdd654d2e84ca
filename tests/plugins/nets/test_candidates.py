"""`algorithm.network.candidates`, and the same networks behind `[spaces] candidate`."""

import functools

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_core import (
    Agent,
    Checkpoint,
    ConfigError,
    Context,
    InputError,
    Spaces,
    Task,
    evaluate,
    load_model,
    read_trajectories,
    train,
)
from tests.decisions import decisions, learner_for
from tests.processes import wait_for
from tests.shops import SPACES, Shelf, visit, worth

NETWORK = {"candidates": "items", "hidden": [32], "activation": "relu"}
REPLAY = {
    "learning_starts": 200,
    "batch_size": 64,
    "learning_rate": 0.01,
    "train_freq": 4,
    "gradient_steps": 8,
}
ALGORITHMS = {
    "ppo": {"n_steps": 64, "batch_size": 64, "learning_rate": 0.01},
    "dqn": REPLAY | {"n_quantiles": 2},
    "sac": REPLAY,
}


def trained(folder, name, steps=3000, env=Shelf, run=(), **network):
    algorithm = {"name": name, **ALGORITHMS.get(name, {}), "network": NETWORK | network}
    tables = {"run": {"steps": steps, "seed": 0, "threads": 1, **dict(run)}, "env": {"count": 4}}
    return train(tables | {"algorithm": algorithm}, folder, env=env).model


@pytest.fixture(scope="module")
def ppo(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("ppo") / "run", "ppo")


def check_shuffling(model):
    observation, _ = Shelf().reset(seed=3)
    order = np.array([2, 0, 3, 1])
    shuffled = observation | {key: observation[key][order] for key in ("items", "action_mask")}
    scores, moved = model.forward([observation, shuffled])
    assert np.ptp(scores) > 0.01
    np.testing.assert_allclose(moved, scores[order], rtol=1e-5)
    assert order[model.act(shuffled)] == model.act(observation)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_learns_whatever_the_order_and_the_number(name, ppo, tmp_path):
    model = ppo if name == "ppo" else trained(tmp_path / "run", name)
    check_shuffling(load_model(model))
    assert evaluate(model, env=Shelf, episodes=200).mean_return > 0.8  # Chance earns 0.35.
    assert (
        evaluate(model, env=functools.partial(Shelf, 9), episodes=200).mean_return > 0.6
    )  # Chance earns 0.15.


@pytest.mark.slow
def test_the_onnx_file_takes_any_number_of_candidates(ppo):
    model, (visitor, items) = load_model(ppo), visit(np.random.default_rng(0), 7)
    feeds = {"input.visitor": visitor, "input.items": items, "input.action_mask": np.ones(7, np.int8)}
    session = onnxruntime.InferenceSession(model.data)
    feeds |= {"mask": np.ones(7, bool)} if any(port.name == "mask" for port in session.get_inputs()) else {}
    (scores,) = session.run(["output"], {name: value[None] for name, value in feeds.items()})
    first = {"visitor": visitor, "items": items[:4], "action_mask": np.ones(4, np.int8)}
    assert scores.shape == (1, 7)
    np.testing.assert_allclose(scores[:, :4], model.forward([first]), rtol=1e-5)


@pytest.mark.slow
def test_a_model_from_an_environment_decides_among_fewer_candidates(ppo):
    visitor, items = np.array([1, 0]), [[-2, 0, 0], [2, 0, 0]]
    with Agent(model=ppo) as agent:
        assert agent.decide({"visitor": visitor}, "a", candidates=items).value == 1
        assert (
            agent.decide({"visitor": visitor}, "b", candidates=items[:1]).value == 0
        )  # Zeros would score higher.
        with pytest.raises(InputError, match="candidates has 6 rows"):
            agent.decide({"visitor": visitor}, "c", candidates=items * 3)


@pytest.mark.slow
def test_a_run_starts_from_one_with_another_number_of_candidates_but_not_from_fixed_actions(ppo, tmp_path):
    start = {"start_from": str(ppo.parent)}
    wider = trained(tmp_path / "wider", "ppo", 8, functools.partial(Shelf, 6, "info"), start)
    assert evaluate(wider, env=functools.partial(Shelf, 6, "info"), episodes=100).mean_return > 0.7
    with pytest.raises(ConfigError, match=r"algorithm\.network\.candidates"):
        tables = {
            "run": {"steps": 8, **start},
            "algorithm": {"name": "ppo", "network": {"hidden": [32], "activation": "relu"}},
        }
        train(tables, tmp_path / "fixed", env=Shelf)


@pytest.mark.slow
def test_a_value_ignores_the_order_and_what_is_forbidden_and_both_engines_agree():
    env, results = Shelf(), []
    spaces = Spaces(env.observation_space, env.action_space)
    seen = {
        "items": np.arange(12).reshape(4, 3) / 6,
        "visitor": [1, -1],
        "action_mask": np.array([1, 1, 0, 1]),
    }
    shuffled = seen | {key: seen[key][::-1] for key in ("items", "action_mask")}
    nonsense = seen | {"items": np.where(seen["action_mask"][:, None], seen["items"], 500)}
    allowed = seen | {"action_mask": np.ones(4)}
    for autograd in (False, True):
        network = nets.NetworkConfig(hidden=(8,), candidates="items", autograd=autograd)
        parts = nets.Parts(Context(task=Task.of_one(spaces)), network)
        value = parts.network("value", 1)
        adam = parts.optimizer(value)

        def descend(steps, value=value, adam=adam):
            adam.minimize((value(steps.inputs) - 1).square().mean(), 0.1)
            return {}

        inputs = parts.inputs(spaces.observations.many([seen, shuffled, nonsense, allowed]))
        (step := parts.gradient_step(descend)).run([{"inputs": inputs}] * 2)
        assert step.engine == ("torch" if autograd else "compiled")
        results.append(value.predict(inputs)[:, 0])
    np.testing.assert_allclose(results[0], results[1], rtol=1e-4)
    np.testing.assert_allclose(results[0][1:3], results[0][0], rtol=1e-5)
    assert abs(results[0][3] - results[0][0]) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_learns_from_lists_of_any_length_and_stores_no_padding(name, tmp_path):
    network = {"hidden": [16], "activation": "relu"}
    new = functools.partial(learner_for, SPACES | {"max_candidates": 1000}, name=name, network=network)
    learner, rng = new(**ALGORITHMS[name]), np.random.default_rng(0)
    for _ in range(12):
        batch = decisions(learner, [visit(rng, int(rng.integers(2, 6))) for _ in range(128)], worth, rng)
        learner.learn({"default": batch}, 128, 0.5)
    Checkpoint("", {}, {}, 0.0, learner.state()).write(file := tmp_path / "checkpoint")
    assert file.stat().st_size < 500_000  # Padded, the replay's candidates would take 18 MB.
    (restored := new(**ALGORITHMS[name])).restore(Checkpoint.read(file).state)
    outputs = []
    for each in (learner, restored):
        each.learn({"default": batch}, 128, 0.5)
        model = each.models()["default"].snapshot()
        model = load_model(model.data, metadata=model.metadata.to_json())
        outputs.append(
            model.forward([{"observation": [1, 0], "candidates": [[-1, 0, 0], [1, 0, 0], [0, 0, 0]]}])
        )
    np.testing.assert_array_equal(*outputs)
    assert outputs[0][0].argsort().tolist() == [0, 2, 1]


@pytest.mark.slow
def test_bc_clones_logged_decisions(ppo, tmp_path):
    rng, log = np.random.default_rng(0), tmp_path / "log"
    config = {"run": {"out": str(tmp_path / "agent")}, "sinks": [{"name": "arrow", "directory": str(log)}]}
    with Agent(config | {"rewards": {"window_seconds": 1e-3}}, ppo) as agent:
        for key in range(400):
            visitor, items = visit(rng, int(rng.integers(2, 5)))
            agent.decide({"visitor": visitor}, str(key), candidates=items)
        wait_for(lambda: agent.flush() or not agent.get_stats()["open_decisions"])
    assert len(list(read_trajectories(log))) == 400
    tables = {
        "run": {"updates": 300},
        "data": {"path": str(log)},
        "algorithm": {"name": "bc", "network": NETWORK},
    }
    model = train(tables, tmp_path / "clone").model
    check_shuffling(load_model(model))
    assert evaluate(model, env=Shelf, episodes=200).mean_return > 0.75


@pytest.mark.parametrize(
    ("algorithm", "change", "problem"),
    [
        ({"network": {"candidates": "item"}}, {}, '"item", but it must be the key'),
        ({"network": {"candidates": "visitor"}}, {}, "a row for each of the 4 choices"),
        ({}, {"action_space": gym.Discrete(5)}, "a row for each of the 5 choices"),
        ({}, {"action_space": gym.Box(-1, 1, (4,))}, "needs a Discrete action"),
        ({"network": NETWORK | {"memory": "gru"}}, {}, "cannot be used with algorithm.network.memory"),
        ({"network": NETWORK | {"history": 2}}, {}, "cannot be used with algorithm.network.history"),
        ({"name": "dqn", "dueling": True}, {}, "dueling cannot be used with candidates"),
        ({"name": "sac", "batch_norm": True}, {}, "batch_norm cannot be used with candidates"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, algorithm, change, problem):
    def env():
        vars(shelf := Shelf(mask=None)).update(change)
        return shelf

    tables = {"run": {"steps": 8}, "algorithm": {"name": "ppo", "network": NETWORK} | algorithm}
    with pytest.raises(ConfigError, match=problem):
        train(tables, tmp_path / "run", env=env)
