import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit
from onnx import TensorProto, helper, numpy_helper

from relayrl_core import (
    SOLE_POLICY,
    Agent,
    Batch,
    ConfigError,
    evaluate,
    load_model,
    read_progress,
    train,
)
from relayrl_core.testing import AlgorithmSuite
from tests.core.model.graphs import fields
from tests.end_to_end.test_history import BLIND_BEST, DRIFT, collect, start
from tests.parts import chosen
from tests.policies import KINDS, _Samples, model_of
from tests.processes import relayrl
from tests.robots import WITH_WIND, Drift
from tests.tasks import linear_onnx

STUDENT = {"hidden": [32], "privileged": ["wind"], "history": 2}


def linear_teacher(path, *weights, name="obs"):
    """A model from another tool, with one input: its action is that input times `weights`."""
    ports = [
        [helper.make_tensor_value_info(port, TensorProto.FLOAT, [None, size])]
        for port, size in ((name, len(weights)), ("actions", 1))
    ]
    matrix = numpy_helper.from_array(np.float32(weights)[:, None], "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", [name, "w"], ["actions"])], "rule", *ports, [matrix]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    path.write_bytes(model.SerializeToString())
    return str(path)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It undoes the place and the wind in one step."""
    return linear_teacher(tmp_path_factory.mktemp("teacher") / "rule.onnx", -1, -1)


def tables(teacher, steps=3000, run=None, **algorithm):
    algorithm = {
        "name": "distill",
        "teacher": teacher,
        "learning_rate": 0.01,
        "network": STUDENT,
        **algorithm,
    }
    return {"run": {"steps": steps, **(run or {})}, "env": DRIFT, "algorithm": algorithm}


@pytest.fixture(scope="module")
def student(teacher, tmp_path_factory):
    train(tables(teacher, 4000), folder := tmp_path_factory.mktemp("student"))
    return folder


class TestConformance(AlgorithmSuite):
    steps = 1000

    @pytest.fixture
    def build_learner(self, tmp_path):
        (path := tmp_path / "lamps.onnx").write_bytes(linear_onnx(outputs=4))
        return chosen("algorithm", name="distill", teacher=str(path), n_steps=8, buffer_size=150).build


def test_a_student_with_a_history_does_without_the_wind(student):
    assert evaluate(student, 50).mean_return > BLIND_BEST / 2
    assert list(load_model(student).policy.spaces.observation) == ["place"]


@pytest.mark.slow
def test_a_student_with_memory_does_better_than_any_without(teacher, tmp_path):
    network = STUDENT | {"history": 0, "memory": "gru", "memory_size": 16}
    train(tables(teacher, 10_000, network=network, buffer_size=3000), tmp_path)
    assert evaluate(tmp_path, 50).mean_return > BLIND_BEST * 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "sac", "td3"])
def test_another_algorithm_takes_the_student_on(student, name, tmp_path):
    network = STUDENT | {"activation": "tanh", "layer_norm": False}
    algorithm = {"name": name, "network": network, "critic_warmup_steps": 1000}
    train({"run": {"steps": 256, "start_from": str(student)}, "env": DRIFT, "algorithm": algorithm}, tmp_path)
    assert evaluate(tmp_path, 20).mean_return == pytest.approx(evaluate(student, 20).mean_return, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "is_bare"),
    [
        ("robot", False),
        ("robot", True),
        ("own_mask", False),
        ("lstm", False),
        ("lstm", True),
        ("awkward_names", False),
    ],
)
def test_a_teacher_labels_pieces_as_it_would_whole_episodes_of_the_students_actions(kind, is_bare, tmp_path):
    model, (observation, action, _, masked) = model_of(kind), KINDS[kind]

    def make():
        return TimeLimit(_Samples(observation, action, masked), 7)

    (bare := tmp_path / "bare.onnx").write_bytes(model.data)
    path = bare if is_bare else model.save(tmp_path / "bundle")
    learner, collector = start(make, name="distill", teacher=str(path))
    pieces = [collect(learner, collector, 9) for _ in range(4)]
    # The second call gets three pieces of each stream, of which one ends an episode.
    batches = [pieces[0], Batch.concatenate(pieces[1:])]
    labels, carries = iter(np.concatenate([learner.teacher.label(batch) for batch in batches])), {}
    head, layout = learner.parts.head, learner.parts.spaces.observations
    for piece in (piece for batch in batches for piece in batch.trajectories()):
        seen, taken = layout.many(piece.observations), head.actions.many(piece.actions)
        for row in range(len(piece)):
            carry = carries.get(key := (piece.actor_id, piece.episode))
            best, carries[key] = model.step(
                layout.row(seen, row), carry, piece.masks[row] if masked else None
            )
            np.testing.assert_allclose(next(labels), head.encode(head.actions.one(best))[0], atol=1e-5)
            if kind == "robot":
                carries[key][-4:] = np.concatenate([column[row].ravel() for column in taken.values()])


class Summing(torch.nn.Module):
    """It keeps its state inside itself: its action is a tenth of the sum of all the winds that it was shown."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 1))

    def forward(self, obs):
        self.total[:] = self.total + obs
        return self.total / 10


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_torchscript_that_hides_its_state_starts_afresh_in_each_episode(tmp_path):
    torch.jit.save(torch.jit.script(Summing()), tmp_path / "policy.pt")
    metadata = fields(model_file="policy.pt", model_type="pt", input_shape=[1, 1], output_shape=[1, 1])
    bundle = load_model((tmp_path / "policy.pt").read_bytes(), metadata=metadata).save(tmp_path / "bundle")
    learner, collector = start(
        lambda: Drift(length=5), name="distill", teacher=str(bundle), teacher_keys=["wind"]
    )
    for _ in range(2):
        batch = collect(learner, collector, 12)
        shown = np.concatenate(
            [first + 1 + np.arange(n) for first, n in zip(batch.first_steps, batch.lengths, strict=True)]
        )
        expected = shown * batch.observations["wind"][:, 0] / 10 / 2  # The action's bounds are ±2.
        np.testing.assert_allclose(learner.teacher.label(batch)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(("keys", "weighted"), [([], "place"), (["wind", "place"], "wind")])
def test_a_teacher_with_one_input_gets_the_keys_end_to_end(keys, weighted, tmp_path, caplog):
    path = linear_teacher(tmp_path / "rule.onnx", 0.2, 0)
    learner, collector = start(Drift, name="distill", teacher=path, teacher_keys=keys)
    batch = collect(learner, collector, 9)
    np.testing.assert_allclose(learner.teacher.label(batch), batch.observations[weighted] / 10, atol=1e-6)
    assert ("end to end: place (1), wind (1)" in caplog.text) == (not keys)


@pytest.mark.parametrize(
    ("name", "weights", "weighted"), [("input.wind", [0.2], "wind"), ("wind", [0.2, 0], "place")]
)
def test_an_input_that_is_named_after_a_key_gets_it_if_the_size_fits(name, weights, weighted, tmp_path):
    learner, collector = start(
        Drift, name="distill", teacher=linear_teacher(tmp_path / "rule.onnx", *weights, name=name)
    )
    batch = collect(learner, collector, 9)
    np.testing.assert_allclose(learner.teacher.label(batch), batch.observations[weighted] / 10, atol=1e-6)


def test_a_teacher_that_does_not_fit_is_refused_before_the_run_starts(teacher, tmp_path):
    for changes, message in [
        ({"teacher": str(tmp_path / "nowhere")}, r"algorithm\.teacher: .*nowhere"),
        (
            {"teacher": linear_teacher(tmp_path / "wide.onnx", 1, 1, 1)},
            r"shape \(3,\).*place \(1\), wind.*teacher_keys",
        ),
        (
            {"teacher": str(model_of("robot").save(tmp_path / "other"))},
            r"algorithm\.teacher: The model is for",
        ),
        ({"teacher_keys": ["gust"]}, r'teacher_keys names "gust".*place, wind'),
        ({"teacher_keys": ["wind", "wind"]}, "names a key twice"),
    ]:
        with pytest.raises(ConfigError, match=message):
            train(tables(**{"teacher": teacher} | changes), tmp_path / "run")
    with pytest.raises(ConfigError, match=r"Set algorithm\.teacher"):
        train(tables(teacher) | {"algorithm": {"name": "distill"}}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("capacity", [10, 30, 100])
def test_a_buffer_of_another_size_resumes_with_the_newest_steps(teacher, capacity):
    (learner, collector), (other, _) = (
        start(Drift, 1, name="distill", teacher=teacher, buffer_size=size) for size in (30, capacity)
    )
    places = []
    for _ in range(2):
        learner.learn({SOLE_POLICY: (batch := collect(learner, collector, 22))}, 22, 0)
        places += batch.observations["place"][:, 0].tolist()
    other.restore(learner.state())
    kept = other.buffer.observations(np.arange(len(other.buffer)))["place"][:, 0]
    assert sorted(kept) == sorted(places[-min(capacity, 30) :])


@pytest.mark.slow
def test_it_rolls_back_and_resumes(teacher, tmp_path):
    run = {"keep": 3, "checkpoint_steps": 256}
    train(tables(teacher, 512, run), tmp_path)
    relayrl("rollback", tmp_path, "--to", "256")
    assert train(tables(teacher, 768, run), tmp_path, resume=True).steps >= 768


@pytest.mark.slow
def test_it_learns_behind_an_agent(teacher, tmp_path):
    config = {"run": {"out": str(tmp_path)}, "agent": {"learn": True}}
    config["algorithm"] = tables(teacher, n_steps=20)["algorithm"]
    with Agent(config, observation_space=WITH_WIND, action_space=Drift().action_space) as agent:
        actor = agent.new_actor()
        for _ in range(48):
            actor.request_action(WITH_WIND.sample())
        actor.flag_last_action()
    *_, last = read_progress(tmp_path / "progress.csv")
    assert float(last["gradient_steps"]) >= 1
