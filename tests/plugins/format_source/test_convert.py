"""`relayrl convert MODEL FILE`: its names, what it refuses, and the operators that no built-in network uses."""

import functools
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces as gym
from onnx import helper, numpy_helper

from relayrl_core import main
from tests.plugins.format_source import drivers
from tests.policies import KINDS, VECTOR, edit_graph, make_model, model_of
from tests.processes import ROOT
from tests.tasks import linear_onnx


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_of("td3").save("bundle")


def refusal(capsys, source, target):
    assert main(["convert", str(source), target]) == 2
    assert not Path(target).exists()
    return capsys.readouterr().err


def put_first(nodes, constants, graph):
    """Has the observation pass through `nodes`, from "input" to "changed", before the network sees it."""
    for node in graph.node:
        node.input[:] = ["changed" if name == "input" else name for name in node.input]
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())


@pytest.mark.parametrize(
    ("target", "declaration"),
    [
        ("My-arm v2.h", "int my_arm_v2_act("),
        ("deep/er/my-arm.cs", "public static class MyArm\n"),
        ("arm*\n??\\.h", "int arm_act("),
        ("ARM.H", "int arm_act("),
    ],
)
def test_names_start_from_the_files(target, declaration):
    assert main(["convert", "bundle", target]) == 0
    assert declaration in Path(target).read_text()


@pytest.mark.parametrize("target", ["2fast.h", "策略.h", "act.cs", "System.cs"])
def test_a_name_that_would_not_compile_is_refused(target, capsys):
    assert "Give a name such as" in refusal(capsys, "bundle", target)


def test_nothing_is_overwritten_and_another_suffix_names_these(capsys):
    Path("policy.h").write_text("mine")
    assert main(["convert", "bundle", "policy.h"]) == 2
    assert "already exists" in capsys.readouterr().err
    assert Path("policy.h").read_text() == "mine"
    assert ".h, .mjs or .cs" in refusal(capsys, "bundle", "policy.js")


def test_a_team_and_another_tools_model_are_refused(capsys):
    assert "several policies" in refusal(capsys, ROOT / "tests/release/259134b/runs/mappo", "policy.h")
    Path("foreign.onnx").write_bytes(linear_onnx())
    assert "from another tool" in refusal(capsys, "foreign.onnx", "policy.h")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([("Sin", "input", "a"), ("Softmax", "a", "changed")], "the operator Sin, Softmax."),
        (
            [("Transpose", "input", "a"), ("MatMul", "a input", "b"), ("MatMul", "input b", "changed")],
            "MatMul with",
        ),
    ],
)
def test_what_cannot_be_translated_is_refused_by_its_operator(nodes, words, capsys):
    made = [helper.make_node(kind, inputs.split(), [output]) for kind, inputs, output in nodes]
    edit_graph(model_of("td3"), functools.partial(put_first, made, {})).save("odd")
    assert words in refusal(capsys, "odd", "policy.mjs")


def test_choices_that_a_float_cannot_hold_are_refused(capsys):
    make_model(VECTOR, gym.Discrete(2, start=2**24), KINDS["images"][2], False).save("large")
    assert "action has values beyond" in refusal(capsys, "large", "policy.h")


def test_the_operators_of_a_users_own_module(tmp_path):
    node, rng = helper.make_node, np.random.default_rng(0)
    nodes = [
        node("BatchNormalization", ["input", "gain", "shift", "mean", "variance"], ["a"], epsilon=0.1),
        node("Constant", [], ["axis"], value=numpy_helper.from_array(np.array([1]))),
        node("Unsqueeze", ["a", "axis"], ["b"]),
        node("Slice", ["b", "last", "before", "last", "last"], ["reversed"]),
        node("Flatten", ["reversed"], ["c"]),
        node("Squeeze", ["b", "axis"], ["d"]),
        node("Exp", ["d"], ["e"]),
        node("Add", ["e", "variance"], ["f"]),
        node("Div", ["c", "f"], ["g"]),
        node("Elu", ["g"], ["h"], alpha=0.5),
        node("Gemm", ["h", "matrix", "shift"], ["i"], alpha=0.5, beta=2.0),
        node("Sub", ["one", "i"], ["changed"]),
    ]
    constants = {name: rng.uniform(0.5, 1.5, 5).astype("f") for name in ("gain", "shift", "mean", "variance")}
    constants |= {"matrix": rng.normal(size=(5, 5)).astype("f"), "one": np.array(1, "f")}
    constants |= {"last": np.array([-1]), "before": np.array([-100])}
    model = edit_graph(model_of("td3"), functools.partial(put_first, nodes, constants))
    assert main(["convert", str(model.save("own")), "own.mjs"]) == 0
    inputs = rng.normal(size=(5, 5)).astype("f")
    self_tests, answers = drivers.ask(
        drivers.build_javascript(tmp_path, ["own"]), 1, [(0, x) for x in inputs]
    )
    assert self_tests == [0]
    np.testing.assert_allclose(answers, [[0, *model.act(x)] for x in inputs], atol=4e-5)


@pytest.mark.slow
def test_each_algorithms_default_network_converts(tmp_path):
    choice, push = gym.Discrete(3), gym.Box(-2, 2, (2,))
    actions, seen = {"ppo": push, "sac": push, "dqn": choice, "td3": push}, np.float32([1, -2, 0.5, 3, -1])
    models = {name: make_model(VECTOR, action, {"name": name}, False) for name, action in actions.items()}
    for name, model in models.items():
        assert main(["convert", str(model.save(name)), f"{name}.mjs"]) == 0
    command = drivers.build_javascript(tmp_path, models)
    self_tests, answers = drivers.ask(command, len(models), [(n, seen) for n in range(len(models))])
    assert not any(self_tests)
    for answer, model in zip(answers, models.values(), strict=True):
        np.testing.assert_allclose(answer, [0, *np.ravel(model.act(seen))], atol=4e-5)
