import numpy as np
import pytest
import torch

from relayrl_core import Context, RelayError
from relayrl_nets import Adam, Compute, NetworkConfig, Parameters


@pytest.fixture(params=["numpy", "torch"])
def parameters(request):
    compute = Compute(Context(), NetworkConfig(autograd=request.param == "torch"))
    return Parameters({"a.0": np.ones((2, 3)), "b.0": np.zeros(4)}, compute)


def set_gradients(parameters, values):
    parameters.gradients[:] = parameters.compute.to_device(np.array(values, np.float32))


@pytest.mark.parametrize("other_rate", [None, 0.03])
def test_steps_follow_the_paper(parameters, other_rate):
    adam, rng = Adam(parameters, eps=1e-2, max_norm=3.0), np.random.default_rng(0)
    rates = np.repeat([0.01, other_rate or 0.01], [6, 4])
    expected, first, second = np.repeat([1.0, 0.0], [6, 4]), 0, 0
    for step in range(1, 301):
        gradient = rng.standard_normal(10)
        set_gradients(parameters, gradient)
        norm = adam.step(0.01, other_rate and {"b.": other_rate})
        assert norm == pytest.approx(np.linalg.norm(gradient))
        gradient *= min(1, 3 / norm)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= rates * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-2)
    np.testing.assert_allclose(parameters.values, expected, atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_gradient_changes_nothing(parameters, bad):
    adam = Adam(parameters)
    set_gradients(parameters, [bad] + [1] * 9)
    with pytest.raises(RelayError, match="NaN or infinite"):
        adam.step(0.1)
    assert parameters.values.tolist() == [1] * 6 + [0] * 4
    assert not any(array.any() for array in adam.state().values())


def test_moments_never_turn_denormal(parameters):
    adam = Adam(parameters)
    for step in range(1500):
        set_gradients(parameters, np.logspace(-9, 0, 10) * (step == 0))
        adam.step(0.1)
        first = adam.state()["adam.first"]
        assert ((first == 0) | (first >= torch.finfo(torch.float32).tiny)).all()


@pytest.mark.parametrize("form", ["state", "named_state"])
def test_moments_are_restored_by_position_or_by_name(parameters, form):
    adam = Adam(parameters)
    set_gradients(parameters, np.arange(10))
    adam.step(0.1)
    order = ["a.0", "b.0"] if form == "state" else ["b.0", "a.0"]
    restored = Adam(Parameters({name: parameters.arrays()[name] for name in order}, parameters.compute))
    restored.restore(getattr(adam, form)())
    found = restored.named_state()
    assert found["adam.first.b.0"].tolist() == [6, 7, 8, 9] and restored.steps == 1
    assert found["adam.second.a.0"].tolist() == [[0, 1, 4], [9, 16, 25]]
