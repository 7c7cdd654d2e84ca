import tracemalloc

import numpy as np
import pytest
import torch

from relayrl_backend_torch import Compute, Kernel, Mlp, NetworkConfig, Parameters, TorchMlp, TunedMlp
from relayrl_core import ConfigError, Context

pytestmark = pytest.mark.usefixtures("small_chunks")


def both_paths(config, outputs=3):
    mlp = Mlp("net", 5, outputs, config)
    rng = np.random.default_rng(0)
    initial = {name: a + rng.normal(0, 0.1, a.shape) for name, a in mlp.initial(rng).items()}
    return mlp, *(Parameters(initial, Compute(Context(), config, autograd=flag)) for flag in (False, True))


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("hidden", [(), (40, 24)])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_passes_match_autograd_as_the_number_of_rows_changes(activation, layer_norm, hidden, outputs):
    config = NetworkConfig(hidden=hidden, activation=activation, layer_norm=layer_norm)
    mlp, ours, theirs = both_paths(config, outputs)
    tuned, general, rng = TunedMlp(mlp, ours), TorchMlp(mlp, theirs), np.random.default_rng(1)

    def both_passes(inputs, delta):
        passed = tuned.forward(inputs)
        return [passed.outputs, passed.input_gradient(2 * delta)], passed.gradients(delta)

    kernel = Kernel(ours, both_passes)
    for rows in (7, 130, 1, 1500, 450, 130, 7):
        inputs, delta = (rng.standard_normal((rows, n), np.float32) for n in (5, outputs))
        leaf = torch.tensor(inputs, requires_grad=True)
        expected = general(leaf)
        loss = (expected * torch.tensor(delta)).sum()
        (by_input,) = torch.autograd.grad(loss, leaf, retain_graph=True)
        theirs.backward(loss)

        terms = kernel(inputs.T, delta.T).T
        np.testing.assert_allclose(terms[:, :outputs], expected.detach(), atol=1e-5)
        np.testing.assert_allclose(terms[:, outputs:], 2 * by_input, atol=1e-4)
        np.testing.assert_allclose(ours.gradients, theirs.gradients, rtol=1e-4, atol=2e-4 * rows**0.5)


def test_predict_takes_more_rows_than_a_chunk():
    mlp, ours, theirs = both_paths(NetworkConfig())
    inputs = np.random.default_rng(1).standard_normal((1501, 5), np.float32)
    expected = TorchMlp(mlp, theirs)(torch.tensor(inputs)).detach()
    np.testing.assert_allclose(TunedMlp(mlp, ours).predict(inputs), expected, atol=1e-5)


def test_memory_is_level_over_many_batch_sizes():
    mlp, parameters, _ = both_paths(NetworkConfig())
    tuned, inputs, used = TunedMlp(mlp, parameters), np.zeros((5, 400), np.float32), {}
    kernel = Kernel(parameters, lambda seen: ([tuned.forward(seen).outputs], {}))
    tracemalloc.start()
    for rows in range(190, 0, -1):
        kernel(inputs[:, :rows])
        if rows in (110, 1):
            used[rows] = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used[1] < 1.2 * used[110]


def test_first_weights_are_orthogonal():
    weights = Mlp("net", 4, 2, NetworkConfig(hidden=(8,))).initial(np.random.default_rng(0), output_gain=0.01)
    first, last = weights["net.0.weight"], weights["net.1.weight"]
    np.testing.assert_allclose(first.T @ first, 2 * np.eye(4), atol=1e-5)
    np.testing.assert_allclose(last @ last.T, 1e-4 * np.eye(2), atol=1e-9)


def test_a_missing_device_names_the_setting():
    with pytest.raises(ConfigError, match=r'run\.device is "cuda:99"'):
        Compute(Context(device="cuda:99"), NetworkConfig())
    assert Compute(Context(device="auto"), NetworkConfig()).tuned != torch.cuda.is_available()
