"""What works, and what is refused, where torch cannot be imported. test_packaging.py does so with real wheels."""

import sys

import numpy as np
import pytest
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_core import ConfigError, Context, Import, Spaces, Task, train

VECTOR, IMAGE = gym.Box(-1, 1, (3,)), gym.Box(0, 255, (8, 8, 3), np.uint8)
REMEDY = r"Install it with: pip install relayrl-backend-torch$"


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def make_parts(observation=VECTOR, device="cpu", **network):
    task = Task({"agent": Spaces(observation, gym.Discrete(2))})
    return nets.Parts(Context(task=task, device=device), nets.NetworkConfig(**network))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"observation": IMAGE}, "The CNN for the observation's images"),
        ({"observation": IMAGE, "device": "auto"}, "The CNN for the observation's images"),
        ({"encoder": Import("networks.py", "Cards")}, "algorithm.network.encoder"),
        ({"autograd": True}, "algorithm.network.autograd"),
        ({"device": "cuda"}, 'run.device is "cuda", which'),
    ],
)
def test_a_setting_that_needs_torch_is_named(no_torch, settings, named):
    with pytest.raises(ConfigError, match=f"^{named} needs torch. {REMEDY}"):
        make_parts(**settings)


def test_an_encoder_needs_onnxscript_too(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ConfigError, match=f"encoder needs onnxscript. {REMEDY}"):
        make_parts(encoder=Import("networks.py", "Cards"))


def test_auto_is_the_cpu_even_for_a_network_that_is_worth_a_gpu(no_torch):
    compute = make_parts(device="auto", hidden=(1024, 1024)).compute
    assert (compute.device, compute.tuned) == ("cpu", True)


def imports_torch(values):
    import torch

    return torch.mean(values)


@pytest.mark.parametrize(
    ("reduce", "named"),
    [(lambda x: (2 * x[:, 0]).exp().median(), "Tensor.median"), (imports_torch, "The loss")],
)
def test_a_loss_that_needs_torch_is_refused_before_the_first_model(no_torch, reduce, named):
    parts = make_parts(layer_norm=True)
    adam = parts.optimizer(policy := parts.policy())
    parts.gradient_step(
        lambda steps, rate: adam.minimize(reduce(nets.masked(policy(steps.x), steps.masks)), rate)
    )
    with pytest.raises(ConfigError, match=f"{named}.* needs torch. {REMEDY}"):
        parts.models()


def test_a_loss_that_only_real_shapes_show_to_need_torch_is_refused_at_its_first_step(no_torch, caplog):
    parts = make_parts()
    parts.policy()
    step = parts.gradient_step(lambda steps: {"x": steps.x[::2].mean()})
    parts.models()
    with pytest.raises(ConfigError, match=f"an index that is no .* needs torch. {REMEDY}"):
        step.run([{"x": np.arange(4.0)}])
    assert "the torch engine runs it" not in caplog.text


OFF_POLICY = {"learning_starts": 8, "batch_size": 8, "buffer_size": 100, "network": {"hidden": [8]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algorithm"),
    [
        ("CartPole-v1", {"name": "ppo", "n_steps": 8, "network": {"memory": "gru", "memory_size": 4}}),
        ("Pendulum-v1", {"name": "ppo", "n_steps": 8, "target_kl": 0.1}),
        ("CartPole-v1", {"name": "dqn", "n_quantiles": 3, "dueling": True, **OFF_POLICY}),
        ("Pendulum-v1", {"name": "td3", **OFF_POLICY}),
    ],
    ids=["recurrent_ppo", "ppo", "dqn", "td3"],
)
def test_an_algorithm_learns(no_torch, env, algorithm, tmp_path):
    report = train({"run": {"steps": 16}, "env": {"id": env}, "algorithm": algorithm}, tmp_path / "run")
    assert report.metrics["gradient_steps"] > 0
