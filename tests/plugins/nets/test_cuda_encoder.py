"""A user's own encoder on a simulated CUDA device."""

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from torch import nn

import relayrl_nets as nets
from relayrl_core import ConfigError, Context, Import, Layout

SCALE = torch.tensor([1.0, 2.0, 3.0, 4.0])


class Scattered(nn.Module):
    """It has a recurrent layer, and keeps tensors wherever it can."""

    def __init__(self, space):
        super().__init__()
        self.gru = nn.GRU(2, 3, batch_first=True)
        self.shift, self.tables = torch.arange(4.0), {"gains": [torch.tensor([2.0, 3.0, 4.0])]}
        self.register_buffer("scale", SCALE.clone())
        self.uses_the_global, self.with_cudnn = False, []

    def forward(self, seen):
        scaled = seen * (SCALE if self.uses_the_global else self.scale)
        outputs, _ = self.gru((scaled + self.shift).reshape(-1, 2, 2), torch.ones(1, seen.shape[0], 3))
        if outputs.requires_grad:
            self.with_cudnn.append(torch.backends.cudnn.enabled)
        return outputs[:, -1] * self.tables["gains"][0]


CONFIG = nets.NetworkConfig(encoder=Import(__file__, "Scattered"))


@pytest.fixture(scope="module")
def encoder():
    return nets.Encoder(Layout(gym.Box(-1, 1, (4,))), CONFIG, np.random.default_rng(0))


def learn(encoder, device):
    """The weights before and after five steps."""
    rng = np.random.default_rng(0)
    initial = encoder.initial("f", rng)
    parameters = nets.Parameters(initial, nets.Compute(Context(device=device, threads=1), CONFIG))
    network, adam = nets.Network("f", encoder, None, parameters), nets.Adam(parameters)
    step = nets.GradientStep(
        parameters.compute, lambda steps: adam.minimize(network(steps.inputs).square().mean(), 0.01)
    )
    step.run({"inputs": encoder.inputs({"": rng.random((6, 4), np.float32)})} for _ in range(5))
    return [np.concatenate([w.ravel() for w in each.values()]) for each in (initial, parameters.arrays())]


@pytest.mark.slow
def test_it_learns_as_on_the_cpu_and_its_recurrent_layer_without_cudnn(encoder, cuda, monkeypatch):
    initial, expected = learn(encoder, "cpu")
    assert np.abs(expected - initial).max() > 0.02
    monkeypatch.setattr(encoder.module._module, "with_cudnn", [])
    np.testing.assert_allclose(learn(encoder, "cuda")[1], expected, atol=1e-5)
    assert cuda.replays == 3
    assert encoder.module._module.with_cudnn == [False] * 3
    assert torch.backends.cudnn.enabled
    assert not any(weight.grad_fn for weight in encoder.module._module.gru._flat_weights)


@pytest.mark.slow
def test_a_tensor_outside_the_module_is_named_and_a_buffer_mends_it(encoder, cuda, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(encoder.module._module, "uses_the_global", True)
        with pytest.raises(
            ConfigError, match=r"not on run\.device, in `scaled = seen \* \(SCALE.*register_buffer"
        ):
            learn(encoder, "cuda")
    initial, learned = learn(encoder, "cuda")
    assert np.abs(learned - initial).max() > 0.02
