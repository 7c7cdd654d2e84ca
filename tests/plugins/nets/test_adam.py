import numpy as np
import pytest
import torch

from relayrl_core import ConfigError, Context, RelayError
from relayrl_nets import Adam, Compute, GradientStep, NetworkConfig, Parameters, Vector
from tests.plugins.nets.moments import first_moments


@pytest.fixture(params=["compiled", "torch"])
def parameters(request):
    compute = Compute(Context(), NetworkConfig(autograd=request.param == "torch"))
    return Parameters({"a.0": np.ones((2, 3)), "b.0": np.zeros(4)}, compute)


def stepper(adam, rate, rates=None):
    """Gives a function that takes a step against the gradient that it is given."""
    a, b = (Vector(name, adam.parameters) for name in ("a.0", "b.0"))

    def descend(steps):
        adam.minimize((steps.of_a * a()).sum() + (steps.of_b * b()).sum(), rate, rates)

    step = GradientStep(adam.parameters.compute, descend)
    return lambda gradient: step.run([{"of_a": gradient[:6].reshape(1, 2, 3), "of_b": gradient[None, 6:]}])


@pytest.mark.parametrize("other_rate", [None, 0.03])
def test_steps_follow_the_paper(parameters, other_rate):
    adam, rng = Adam(parameters, eps=1e-2, max_norm=3.0), np.random.default_rng(0)
    move = stepper(adam, 0.01, other_rate and {"b.": other_rate})
    rates = np.repeat([0.01, other_rate or 0.01], [6, 4])
    expected, first, second = np.repeat([1.0, 0.0], [6, 4]), 0, 0
    for step in range(1, 301):
        gradient = rng.standard_normal(10)
        move(gradient)
        gradient *= min(1, 3 / np.linalg.norm(gradient))
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= rates * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-2)
    np.testing.assert_allclose(parameters.values, expected, atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_gradient_changes_nothing(parameters, bad):
    adam = Adam(parameters)
    with pytest.raises(RelayError, match="NaN or infinite"):
        stepper(adam, 0.1)(np.array([bad] + [1] * 9))
    assert parameters.values.tolist() == [1] * 6 + [0] * 4
    assert not any(array.any() for array in adam.state().values())


@pytest.mark.slow
def test_moments_never_turn_denormal(parameters):
    adam = Adam(parameters)
    move = stepper(adam, 0.1)
    for step in range(1500):
        move(np.logspace(-9, 0, 10) * (step == 0))
        first = first_moments(adam)
        assert ((first == 0) | (first >= torch.finfo(torch.float32).tiny)).all()


def test_moments_are_restored_by_name_into_weights_of_another_order(parameters):
    adam = Adam(parameters)
    stepper(adam, 0.1)(np.arange(1.0, 11))
    restored = Adam(Parameters(dict(reversed(parameters.arrays().items())), parameters.compute))
    restored.restore(adam.state())
    assert first_moments(restored).tolist() == [7, 8, 9, 10, 1, 2, 3, 4, 5, 6] and restored.steps == 1
    assert restored.state()["adam.second.a.0"].tolist() == [[1, 4, 9], [16, 25, 36]]


def test_moments_that_were_stored_by_position_are_restored(parameters):
    adam, first = Adam(parameters), np.arange(10, dtype=np.float32)
    adam.restore({"adam.first": first, "adam.second": first**2, "adam.steps": np.array([3])})
    assert adam.state()["adam.first.b.0"].tolist() == [6, 7, 8, 9] and adam.steps == 3
    assert adam.state()["adam.second.a.0"].tolist() == [[0, 1, 4], [9, 16, 25]]
    with pytest.raises(ConfigError, match=r"has shape \(9,\), but must have shape \(10,\)"):
        adam.restore({"adam.first": first[1:], "adam.second": first, "adam.steps": np.array([3])})
