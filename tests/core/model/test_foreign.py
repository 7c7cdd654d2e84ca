"""Graphs with the inputs and outputs that other tools give them."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, strategies as st
from onnx import TensorProto, helper, numpy_helper

from relayrl_core import Agent, ModelError, evaluate, load_model, main, read_ports
from relayrl_core.builtin.foreign.onnx_file import embed_weights
from tests.tasks import linear_onnx

node, INT = helper.make_node, TensorProto.INT64
WEIGHTS = np.float32([[0, 0], [0, 0], [-1, 1], [-0.5, 0.5]])
SEEN = np.float32([0, 0, 1, 1])


def port(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def graph(nodes, inputs, outputs, **constants):
    arrays = [
        numpy_helper.from_array(np.asarray(a), name) for name, a in ({"w": WEIGHTS} | constants).items()
    ]
    made = helper.make_graph(nodes, "g", inputs, outputs, arrays)
    return helper.make_model(
        made, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def unity():
    """Two sensors, a mask, and a hybrid action. The outputs without "deterministic" are drawn at random."""
    nodes = [
        node("Identity", ["three"], ["version_number"]),
        node("Concat", ["obs_0", "obs_1"], ["all"], axis=1),
        node("MatMul", ["all", "w"], ["deterministic_continuous_actions"]),
        node("RandomNormalLike", ["deterministic_continuous_actions"], ["continuous_actions"]),
        node("Exp", ["deterministic_continuous_actions"], ["odds"]),
        node("Mul", ["odds", "action_masks"], ["allowed"]),
        node("ArgMax", ["allowed"], ["deterministic_discrete_actions"], axis=1),
    ]
    inputs = [port("obs_0", ["n", 3]), port("obs_1", ["n", 1]), port("action_masks", ["n", 2])]
    outputs = [port("version_number", [1]), port("continuous_actions", ["n", 2])]
    outputs += [port("deterministic_continuous_actions", ["n", 2])]
    outputs += [port("deterministic_discrete_actions", ["n", 1], INT)]
    return graph(nodes, inputs, outputs, three=np.float32([3]))


def godot(batch):
    nodes = [node("MatMul", ["obs", "w"], ["output"]), node("Identity", ["state_ins"], ["state_outs"])]
    inputs = [port("obs", [batch, 4]), port("state_ins", [batch])]
    return graph(nodes, inputs, [port("output", [batch, 2]), port("state_outs", [batch])])


def chooser(*names):
    nodes = [
        node("MatMul", ["input", "w"], ["logits_"]),
        node("ArgMax", ["logits_"], ["chosen"], axis=1, keepdims=0),
    ]
    nodes += [node("ReduceSum", ["logits_"], [name]) for name in names if name != "chosen"]
    outputs = [port(name, [1], INT) if name == "chosen" else port(name, [1, 1]) for name in names]
    return graph(nodes, [port("input", [1, 4])], outputs)


@pytest.mark.parametrize("backend", ["onnx", "numpy"])
def test_ml_agents_gives_its_deterministic_action_and_obeys_a_mask(tmp_path, backend):
    model = load_model(load_model(unity()).save(tmp_path), backend)
    for seen in ([SEEN[:3], SEEN[3:]], {"obs_1": SEEN[3:], "obs_0": SEEN[:3]}):
        np.testing.assert_equal(model.act(seen), {"discrete": [1], "continuous": [-1.5, 1.5]})
        np.testing.assert_equal(model.act(seen, [1, 0]), {"discrete": [0], "continuous": [-1.5, 1.5]})
    observations = spaces.Tuple([spaces.Box(-9, 9, (3,)), spaces.Box(-9, 9, (1,))])
    actions = spaces.Tuple([spaces.Box(-2, 1, (2,)), spaces.Discrete(2)])
    with Agent(model=model, observation_space=observations, action_space=actions) as agent:
        actor = agent.new_actor()
        np.testing.assert_equal(actor.request_action((SEEN[:3], SEEN[3:]), [1, 0]).value, ([-1.5, 1], 0))


@pytest.mark.parametrize("batch", ["n", 1])
def test_godots_unused_input_is_fed(batch):
    model = load_model(godot(batch))
    assert [model.act(SEEN).tolist() for _ in range(3)] == [[-1.5, 1.5]] * 3
    assert model.forward([SEEN, -SEEN]).tolist() == [[-1.5, 1.5], [1.5, -1.5]]

    def keyed():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(
            env, lambda o: {"obs": o}, spaces.Dict(obs=env.observation_space)
        )

    assert evaluate(model, 1, env=keyed) == evaluate(model, 1, env="CartPole-v1")


@pytest.mark.parametrize(
    ("names", "warned"),
    [(["chosen"], False), (["value", "chosen", "log_prob"], False), (["chosen", "39"], True)],
)
def test_an_index_is_played_and_an_output_is_never_guessed_in_silence(names, warned, caplog):
    model = load_model(chooser(*names), action_space=spaces.Discrete(2, start=5))
    assert (model.act(SEEN), model.act(-SEEN), model.act(SEEN, [0, 1])) == (6, 5, 6)
    assert ('"chosen" is taken for the action' in caplog.text) == warned
    with pytest.raises(ModelError, match="mask forbids"):
        model.act(SEEN, [1, 0])


def test_a_discrete_observation_is_taken_and_an_index_outside_the_space_is_refused():
    table = graph(
        [node("Gather", ["moves", "input"], ["action"])],
        [port("input", [1], INT)],
        [port("action", [1], INT)],
        moves=[1, 0, 0, 0, 1, 0, 0, 0, 2, 1, 0, 0, 0, 2, 2, 0],
    )
    lake = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    assert evaluate(load_model(table), 1, env=lake).metrics == {"mean_length": 6}
    with pytest.raises(ModelError, match="no choice of Discrete"):
        load_model(table, action_space=spaces.Discrete(2)).act([8])


def test_loading_does_not_use_up_a_graphs_random_numbers():
    data = graph(
        [node("RandomNormalLike", ["x"], ["y"], seed=7.0)], [port("x", ["n", 4])], [port("y", ["n", 4])]
    )
    own, model = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]), load_model(data)
    for _ in range(3):
        np.testing.assert_array_equal(model.act(SEEN), own.run(None, {"x": SEEN[None]})[0][0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_loading_does_not_move_a_torchscript_modules_state(tmp_path):
    class Counts(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, seen):
            self.calls.add_(1)
            return seen + self.calls

    torch.jit.script(Counts()).save(tmp_path / "m.pt")
    kinds = {f"{side}_dtype": {"Tch": "F32"} for side in ("input", "output")}
    described = {
        "model_file": "m.pt",
        "model_type": "pt",
        "input_shape": [1, 1],
        "output_shape": [1, 1],
        **kinds,
    }
    model = load_model(tmp_path / "m.pt", metadata=described)
    assert [model.act([0.0]).item() for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(
    ("data", "inputs", "reason"),
    [
        (godot("n"), {"obs": "float32 [N, 4]", "state_ins": "float32 [N]"}, None),
        (
            graph(
                [node("Identity", ["x"], ["y"])],
                [port("x", [1], TensorProto.STRING)],
                [port("y", [1], TensorProto.STRING)],
            ),
            {"x": "string [1]"},
            "string",
        ),
        (
            graph([node("Identity", ["x"], ["y"])], [port("x", ["a", "b"])], [port("y", ["a", "b"])]),
            {"x": "float32 [N, N]"},
            "open",
        ),
        (graph([node("Identity", ["w"], ["y"])], [], [port("y", [4, 2])]), {}, "must have an input"),
    ],
    ids=["godot", "text", "open", "constant"],
)
def test_inspect_describes_any_valid_graph(tmp_path, capsys, data, inputs, reason):
    (tmp_path / "m.onnx").write_bytes(data)
    assert main(["inspect", str(tmp_path / "m.onnx"), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["inputs"] == inputs
    assert reason in facts["cannot_act"] if reason else facts["action_outputs"] == ["output"]
    (tmp_path / "m.onnx").write_bytes(data[:-20])
    assert main(["inspect", str(tmp_path / "m.onnx")]) == 2


@given(st.integers(0, 400), st.binary(max_size=4))
def test_damaged_bytes_raise_nothing_but_our_own_error(place, damage):
    whole = linear_onnx() + b"\n\x08location\x12"
    data = whole[: place % len(whole)] + damage + whole[place % len(whole) + len(damage) :]
    assert (ports := read_ports(data)) is None or ports[1]
    assert isinstance(embed_weights(data, None), bytes)
