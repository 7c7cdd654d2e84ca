"""The compiled engine against torch's autograd and NumPy, on awkward sizes and values, and for each kind of CPU."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from hypothesis import given, settings, strategies as st

import relayrl_nets as nets
from relayrl_core import Context, RelayError, Spaces, Task
from relayrl_nets.compiler import machine, threads
from relayrl_nets.tensors.functions import elu
from tests.plugins.nets.moments import first_moments

ENGINES = ("compiled", "torch")


def compute(engine="compiled", threads=None):
    return nets.Compute(Context(threads=threads), nets.NetworkConfig(autograd=engine == "torch"))


def evaluate(function, engine="compiled", **columns):
    step = nets.GradientStep(compute(engine), lambda steps: {"value": function(**vars(steps))})
    value = step.run([columns])["value"]
    assert step.engine == engine
    return value


def differentiate(engine, expression, columns, width):
    """The expression's value, and the gradient of its sum, or None if that is not finite."""
    rng = np.random.default_rng(1)
    initial = {"a": rng.standard_normal(width), "w": rng.standard_normal((width, width)) / math.sqrt(width)}
    parameters = nets.Parameters(initial, compute(engine))
    adam, (a, w) = nets.Adam(parameters), (nets.Vector(name, parameters) for name in initial)

    def function(steps, learn):
        names = {
            "x": steps.x + a(),
            "y": steps.y * a(),
            "w": w(),
            "allowed": steps.allowed,
            "index": steps.index,
        }
        value = eval(expression, {"nets": nets, "inf": math.inf}, names) + 0 * names["y"]
        if learn:
            adam.minimize((value * steps.y).sum(), 0.0)
        return {"value": value}

    step = nets.GradientStep(parameters.compute, function)
    try:
        value, gradient = step.run([columns], learn=True)["value"], first_moments(adam)
    except RelayError:
        value, gradient = step.run([columns], learn=False)["value"], None
    assert step.engine == engine
    return value, gradient


FORMS = [
    "({} + {})",
    "({} * {})",
    "({}.tanh() @ w)",
    "({}.sigmoid() - {}.relu())",
    "{}.maximum({})",
    "{}.clamp(-1, 0.5)",
    "nets.where(allowed, {}, {})",
    "nets.softplus({})",
    "nets.masked({}, allowed).log_softmax(1).clamp(min=-50)",
    "{}.masked_fill(~allowed, -inf).logsumexp(1, keepdim=True)",
    "({} + y).gather(1, index)",
    "({} + y).sort(1).values",
    "({} + y).max(1, keepdim=True).values",
    "{}.mean(0, keepdim=True)",
    "({}.square() + 1).log()",
]
programs = st.recursive(
    st.sampled_from(["x", "y"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=5,
)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    expression=programs,
    rows=st.sampled_from([1, 7, 17, 33, 301]),
    width=st.sampled_from([1, 3, 17, 40]),
    odd=st.sampled_from([None, None, math.inf, -math.inf, math.nan]),
)
def test_a_random_program_has_autograds_values_and_gradients(each_cpu, expression, rows, width, odd):
    rng = np.random.default_rng(0)
    columns = {name: rng.standard_normal((rows, width), np.float32) for name in "xy"}
    columns["index"] = rng.integers(width, size=(rows, 1))
    # Every other row allows a single action.
    columns["allowed"] = (rng.random((rows, width)) < 0.5 * (np.arange(rows)[:, None] % 2)) | (
        np.arange(width) == columns["index"]
    )
    if odd is not None:
        columns["x"][-1, -1] = odd
    (value, gradient), (wanted, wanted_gradient) = (
        differentiate(each, expression, columns, width) for each in ENGINES
    )
    np.testing.assert_allclose(value, wanted, rtol=1e-4, atol=1e-5)
    assert (gradient is None) == (wanted_gradient is None)
    if gradient is not None:
        np.testing.assert_allclose(
            gradient, wanted_gradient, rtol=1e-3, atol=1e-4 * max(1, abs(wanted_gradient).max())
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reference", "ulps"),
    [
        ("exp", np.exp, 2),
        ("log", np.log, 4),
        ("tanh", np.tanh, 4),
        ("floor", np.floor, 0),
        ("ceil", np.ceil, 0),
    ],
)
def test_a_curve_is_numpys_over_all_floats(each_cpu, name, reference, ulps):
    """Every 4,099th bit pattern, which has denormal numbers and NaNs, and the places where the result changes kind."""
    edges = [
        0,
        -0.0,
        1,
        math.inf,
        -math.inf,
        88.72283,
        88.72284,
        -87.33655,
        -103.97,
        -104,
        1e-45,
        3.4028235e38,
    ]
    x = np.concatenate([np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32), np.float32(edges)])
    with np.errstate(all="ignore"):
        wanted = reference(x.astype(np.float64)).astype(np.float32)
    found, finite = evaluate(lambda x: getattr(x, name)(), x=x), np.isfinite(wanted)
    np.testing.assert_array_equal(found[~finite], wanted[~finite])
    np.testing.assert_array_max_ulp(found[finite], wanted[finite], ulps)


@pytest.mark.parametrize(
    "function", [elu, nets.softplus, lambda x: x.erf(), lambda x: x.sigmoid(), lambda x: x**-3]
)
def test_a_curve_keeps_its_digits_where_it_is_small(function):
    small = np.geomspace(1e-10, 1, 1000)
    x = np.concatenate([np.linspace(-80, 80, 4000), small, -small]).astype(np.float32)
    np.testing.assert_allclose(
        evaluate(lambda x: function(x), x=x), function(torch.tensor(x).double()), rtol=2e-6
    )


def test_elu_of_infinities_and_nan():
    x = np.float32([-math.inf, -0.0, 3e38, math.inf, math.nan, -math.nan])
    np.testing.assert_array_equal(evaluate(lambda x: elu(x), x=x), [-1, 0, *x[2:]])


def test_logsumexp_of_infinities():
    x = np.float32([[-math.inf, -math.inf], [math.inf, 0], [-math.inf, 2]])
    assert evaluate(lambda x: x.logsumexp(1), x=x).tolist() == [-math.inf, math.inf, 2]


def learn(engine, network, rows, threads=None, steps=2):
    """The weights after some steps of a regression. With memory, its rows are sequences of 1 to 40 steps."""
    spaces = Spaces(gym.Box(-1, 1, (5,)), gym.Discrete(3))
    config = nets.NetworkConfig(autograd=engine == "torch", **network)
    parts = nets.Parts(Context(task=Task({"agent": spaces}), threads=threads), config)
    policy, rng = parts.policy(), np.random.default_rng(0)
    adam = parts.optimizer(policy, eps=1e-2, max_norm=0.5)
    step = parts.gradient_step(
        lambda steps: adam.minimize((policy(steps.inputs) - steps.y).square().mean(), 0.01)
    )
    inputs = parts.inputs({"": rng.standard_normal((rows, 5), np.float32)})
    if config.memory:
        starts = (rng.random(rows) < 0.1) | (np.arange(rows) % 40 < 2)
        inputs = parts.from_scratch(inputs, starts)
        inputs["carry"] = rng.standard_normal(inputs["carry"].shape, np.float32)
    step.run([{"inputs": inputs, "y": rng.standard_normal((rows, 3))}] * steps)
    assert step.engine == engine
    return parts.compute.to_numpy(adam.parameters.values), first_moments(adam)


NETWORKS = {
    "odd": ({"hidden": (17, 1, 33)}, 45),
    "many_rows": ({"hidden": (64, 64), "activation": "relu"}, 1301),
    "in_rounds": ({"hidden": (75, 64), "activation": "elu"}, 9001),
    "wide": ({"hidden": (300, 200), "activation": "silu"}, 290),
    "lstm": ({"memory": "lstm", "memory_size": 48}, 203),
    "gru": ({"memory": "gru", "memory_size": 17}, 1101),
}


@pytest.mark.slow
@pytest.mark.parametrize(("network", "rows"), NETWORKS.values(), ids=NETWORKS)
def test_a_network_learns_as_in_torch_and_alike_on_any_number_of_threads(each_cpu, network, rows):
    found = [learn("compiled", network, rows, threads) for threads in (1, 2, 5)]
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)
    np.testing.assert_allclose(found[0], learn("torch", network, rows), rtol=1e-3, atol=2e-6)


def test_forty_layers_with_layer_norm_and_gelu():
    network = {"hidden": (8,) * 40, "layer_norm": True, "activation": "gelu"}
    (_, gradient), (_, wanted) = (learn(engine, network, 9, steps=1) for engine in ENGINES)
    np.testing.assert_allclose(gradient, wanted, atol=1e-3 * abs(wanted).max())


@pytest.mark.slow
def test_all_kinds_of_kernel_compile_for_arm64_and_avx512_and_call_no_library(monkeypatch):
    texts, load = [], machine.load
    monkeypatch.setattr(machine, "load", lambda cpu, given: texts.extend(given) or load(cpu, given))
    learn("compiled", {"memory": "lstm", "memory_size": 8, "hidden": (20,), "activation": "gelu"}, 3)
    evaluate(lambda x: nets.softplus(x).floor().log().sort(1).values.amax(0), x=np.ones((2, 3)))
    kernels = list(dict.fromkeys(text for text in texts if "cmpxchg" not in text))
    others = [
        (machine.Cpu("aarch64-unknown-linux-gnu", "generic"), r"fmla\s+v\d+\.4s"),
        (machine.Cpu("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512f"), r"vfmadd\w+\s.*zmm"),
        (machine.Cpu("x86_64-pc-windows-msvc", "x86-64"), "mulps"),
    ]
    for cpu, product in others:
        assert re.search(product, assembly := machine.assembly(cpu, kernels))
        assert not re.search(r"(?m)^\s*(bl|blr|callq?)\s", assembly)
        assert "__aarch64" not in machine.assembly(cpu, [threads.lead_text(cpu), threads.help_text(cpu)])


@pytest.mark.parametrize("index", [3, -1, 2**40])
def test_an_index_out_of_range_is_an_error_that_moves_nothing(index):
    parameters = nets.Parameters({"a": np.ones(3)}, compute())
    adam, a = nets.Adam(parameters), nets.Vector("a", parameters)
    step = nets.GradientStep(
        parameters.compute, lambda steps: adam.minimize((steps.x * a()).gather(1, steps.i).sum(), 0.1)
    )
    columns = {"x": np.ones((20, 3)), "i": np.zeros((20, 1), np.int64)}
    columns["i"][18] = index
    with pytest.raises(IndexError, match="out of range"):
        step.run([columns])
    assert (parameters.values.tolist(), adam.steps) == ([1, 1, 1], 0)
    step.run([nets.Minibatch(columns, slice(18))])
    np.testing.assert_allclose(parameters.values, [0.9, 1, 1])


@pytest.mark.parametrize(
    "rows", [np.array([0, 5]), np.array([-6]), np.array([0.5]), np.zeros((2, 2), int), slice(5, 9)]
)
def test_rows_that_the_columns_lack_are_an_error(rows):
    step = nets.GradientStep(compute(), lambda steps: {"x": steps.x})
    step.run([{"x": np.arange(50.0)}])
    with pytest.raises((IndexError, ValueError)):
        step.run([nets.Minibatch({"x": np.arange(5.0)}, rows)])


def test_a_column_of_another_shape_is_an_error_and_one_that_lies_oddly_is_read():
    network = nets.Network(
        "f",
        None,
        mlp := nets.Mlp("f", 4, 2, nets.NetworkConfig()),
        nets.Parameters(mlp.initial(np.random.default_rng(0)), compute()),
    )
    x = np.random.default_rng(0).standard_normal((4, 6)).astype(">f8").T[::-2]
    np.testing.assert_array_equal(network.predict(x), network.predict(np.ascontiguousarray(x, np.float32)))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        network.predict(np.ones((3, 5), np.float32))


def test_other_numbers_of_rows_compile_nothing(monkeypatch):
    step = nets.GradientStep(compute(), lambda steps: {"mean": steps.x.mean()})
    step.run([{"x": np.ones(3)}])
    monkeypatch.delattr(machine, "load")
    for rows in (1, 16, 5000, 17):
        assert step.run([{"x": np.arange(rows, dtype=float)}])["mean"] == pytest.approx((rows - 1) / 2)


@pytest.mark.slow
def test_a_recurrent_policy_trains_without_torch_and_one_without_llvmlite_says_that_torch_does(tmp_path):
    program = """
import sys
sys.modules[sys.argv[1]] = None
from relayrl_core import train
algorithm = {"name": "ppo", "n_steps": 32, "n_epochs": 1, "network": {"memory": "gru", "memory_size": 4, "hidden": [4]}}
print(train({"run": {"steps": 64}, "env": {"id": "CartPole-v1"}, "algorithm": algorithm}, sys.argv[1]).updates)
"""
    for missing in ("torch", "llvmlite"):
        done = subprocess.run(
            [sys.executable, "-c", program, missing], capture_output=True, text=True, cwd=tmp_path
        )
        assert done.stdout == "2\n", done.stderr
        assert ("pip install llvmlite" in done.stderr) == (missing == "llvmlite")
