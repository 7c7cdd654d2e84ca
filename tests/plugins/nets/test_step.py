import logging

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_core import Context, RelayError, Spaces, Task
from tests.plugins.nets.moments import first_moments

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
each_engine = pytest.mark.parametrize("engine", ["compiled", "torch", CUDA])


class Rig:
    """Two wide networks, each with its own optimiser, and targets for the first."""

    def __init__(self, engine, function, threads=None):
        config = nets.NetworkConfig(hidden=(128, 128), autograd=engine == "torch")
        compute = nets.Compute(Context(device="cuda" if engine == "cuda" else "cpu", threads=threads), config)
        rng, mlps = np.random.default_rng(0), [nets.Mlp(name, 3, 1, config) for name in "fg"]
        self.f, self.g = (
            nets.Network(m.name, None, m, nets.Parameters(m.initial(rng), compute)) for m in mlps
        )
        self.adams = [nets.Adam(each.parameters, eps=1e-3, max_norm=1.0) for each in (self.f, self.g)]
        self.targets = nets.Targets(self.f.parameters)
        self.step = nets.GradientStep(compute, lambda steps, **numbers: function(self, steps, **numbers))

    def weights(self):
        vectors = (self.f.parameters, self.g.parameters, self.targets.parameters)
        return np.concatenate([each.compute.to_numpy(each.values) for each in vectors])


def data(rows, seed=0):
    x = np.random.default_rng(seed).standard_normal((rows, 3), np.float32)
    return {"x": x, "y": x[:, :1] ** 2}


def two_moves(rig, steps, rate=0.01):
    before = rig.f(steps.x)
    loss = (before - steps.y - rig.targets.of(rig.f)(steps.x)).square().mean()
    rig.adams[0].minimize(loss, rate)
    moved = rig.f(steps.x) - before.detach()  # Not zero only if each call saw the weights of its moment.
    rig.adams[1].minimize(
        (rig.g(steps.x) - moved).square().mean() + 0.1 * rig.g.weight("2.bias").sum(), 2 * rate
    )
    rig.targets.follow(0.25)
    return {"loss": loss, "moved": moved, "spread": moved.abs().mean()}


@pytest.mark.parametrize("engine", ["torch", CUDA])
@pytest.mark.parametrize("rows", [1, 40, 150, 700])
def test_both_engines_take_the_same_steps(engine, rows):
    rigs = [Rig(each, two_moves) for each in ("compiled", engine)]
    ours, theirs = (rig.step.run([data(rows + n % 2, n) for n in range(4)], rate=0.003) for rig in rigs)
    assert ours["spread"] > 1e-3 and ours["moved"].shape == (rows + 1, 1)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(rigs[0].weights(), rigs[1].weights(), atol=2e-5)
    assert [adam.steps for rig in rigs for adam in rig.adams] == [4] * 4


def side_by_side(rig, steps):
    losses = [(network(steps.x) - steps.y).square().mean() for network in (rig.f, rig.g)]
    for adam, loss in zip(rig.adams, losses, strict=True):
        adam.minimize(loss, 0.01)


@pytest.mark.parametrize("function", [two_moves, side_by_side])
def test_one_thread_gives_the_same_bits_as_two(function):
    rigs = [Rig("compiled", function, threads) for threads in (1, 2)]
    for rig in rigs:
        rig.step.run([data(180), data(500)])
    np.testing.assert_array_equal(*(rig.weights() for rig in rigs))


@each_engine
def test_figures_are_means_over_the_measured_minibatches(engine):
    def figures(rig, steps, offset, doubled):
        return {"mean": (steps.x * 2 if doubled else steps.x).mean() + offset, "rows": steps.x, "fixed": 3}

    columns = {"x": np.arange(6.0), "absent": None}
    minibatches = [
        nets.Minibatch(columns, slice(0, 2), {"offset": 10}),
        nets.Minibatch(columns, np.array([5, 2, 2]), {"doubled": True}),
        nets.Minibatch(columns, measured=False),
    ]
    found = Rig(engine, figures).step.run(minibatches, offset=0.0, doubled=False)
    assert (found["mean"], found["rows"].tolist(), found["fixed"]) == ((10.5 + 6) / 2, [5, 2, 2], 3)


@each_engine
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_gradient_that_is_not_finite_moves_nothing_from_there_on(engine, bad):
    rig, twin = Rig(engine, two_moves), Rig(engine, two_moves)
    with pytest.raises(RelayError, match="NaN or infinite"):
        rig.step.run([data(9), data(9) | {"y": np.full((9, 1), bad, np.float32)}, data(9)])
    rig.step.run([data(9, 1)])
    twin.step.run([data(9), data(9, 1)])
    np.testing.assert_array_equal(rig.weights(), twin.weights())
    assert [adam.steps for adam in rig.adams] == [2, 2]


@each_engine
def test_a_stop_ends_the_run_before_its_step_and_counts_its_figures(engine):
    def stopping(rig, steps, level):
        nets.stop_above(level * steps.x.square().mean().sign(), 1.5)
        return two_moves(rig, steps) | {"level": level}

    rig, twin = Rig(engine, stopping), Rig(engine, two_moves)
    figures = rig.step.run(nets.Minibatch(data(9), None, {"level": level}) for level in (1, 2, 0))
    twin.step.run([data(9)])
    assert figures["level"] == 1.5
    np.testing.assert_allclose(rig.weights(), twin.weights(), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda x: x.cumsum(1), "Tensor.cumsum"),
        (lambda x: torch.atan(x), "torch.atan"),
        (lambda x: x + torch.ones(1), "no argument of the step"),
        (lambda x: x / len(x), "number of rows"),
        (lambda x: x if x.sum() > 0 else -x, "value in Python code"),
        (lambda x: x.T.T, "rows are not its first"),
        (lambda x: x[x > -99], "an index"),
        (lambda x: x + x[:, 0], "rows are not its first"),
        (lambda x: x.mean(1, dtype=torch.float32), "dtype"),
    ],
)
def test_a_method_outside_the_subset_takes_the_torch_engine_and_says_so_once(change, named, caplog):
    def function(rig, steps):
        rig.adams[0].minimize(change(rig.f(steps.x)).square().mean(), 0.01)

    rigs = [Rig(engine, function) for engine in ("compiled", "torch")]
    with caplog.at_level(logging.INFO, "relayrl"):
        for rig in rigs * 2:
            rig.step.run(data(5, seed) for seed in range(3))
    (line,) = caplog.messages
    assert named in line and rigs[0].step.engine == "torch" and rigs[0].adams[0].steps == 6
    np.testing.assert_allclose(rigs[0].weights(), rigs[1].weights(), atol=1e-6)


def test_no_grad_is_heeded_within_the_function_and_not_around_it():
    def function(rig, steps):
        with torch.no_grad():
            target = 0.5 * rig.f(-steps.x)
        rig.adams[0].minimize((rig.f(steps.x) - target).square().mean(), 0.01)

    rigs = [Rig(engine, function) for engine in ("compiled", "torch")]
    with torch.no_grad():
        for rig in rigs:
            rig.step.run([data(20)])
    assert rigs[0].step.engine == "compiled"
    np.testing.assert_allclose(*(first_moments(rig.adams[0]) for rig in rigs), atol=1e-6)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_mistakes_are_named(engine):
    with pytest.raises(ValueError, match="none of the optimiser's weights"):
        Rig(engine, lambda rig, steps: rig.adams[0].minimize(rig.g(steps.x).mean(), 0.1)).step.run([data(3)])
    with pytest.raises(ValueError, match="one number of rows"):
        Rig(engine, two_moves).step.run([data(3) | {"y": np.zeros(4)}])
    with pytest.raises(TypeError, match="only within the function of a GradientStep"):
        Rig(engine, two_moves).f(np.zeros((1, 3)))


def test_two_optimisers_may_not_share_a_name_in_the_checkpoint():
    spaces = Spaces(gym.Box(-1, 1, (3,)), gym.Discrete(2))
    parts = nets.Parts(Context(task=Task({"agent": spaces})), nets.NetworkConfig())
    parts.optimizer(parts.policy())
    with pytest.raises(ValueError, match='optimiser called "adam" already'):
        parts.optimizer(parts.network("value", 1))
