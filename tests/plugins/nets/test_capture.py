"""All of the GPU's way but CUDA's own capture, which a function that repeats the step stands in for."""

import collections

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

from relayrl_core import train
from relayrl_core.acting.loading import make_backend
from relayrl_nets.engines import capture
from relayrl_nets.export import device_acting
from tests.plugins.algo_sac.stock import BOX, HYBRID, Picture, feed, make_batch, make_learner
from tests.plugins.nets.test_step import Rig, data, two_moves

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Repeating:
    captured = 0

    def rehearse(self, work):
        return work(), None

    def capture(self, work):
        self.captured += 1
        return work


def with_fixed_places(step):
    step._engine.graphs = graphs = Repeating()
    return graphs


def test_fixed_places_take_the_same_steps_at_changing_rates():
    plain, fixed = Rig("torch", two_moves), Rig("torch", two_moves)
    graphs = with_fixed_places(fixed.step)
    for rate in (0.01, 0.003, 0.0, 0.02):
        ours, theirs = (rig.step.run([data(20, n) for n in range(3)], rate=rate) for rig in (fixed, plain))
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)
    np.testing.assert_allclose(fixed.weights(), plain.weights(), atol=1e-5)
    assert graphs.captured == 1


def test_a_step_is_one_copy_and_an_update_one_wait(monkeypatch):
    learner = make_learner(HYBRID, network={"autograd": True}, train_freq=10, gradient_steps=10)
    with_fixed_places(learner.step)
    for seed in range(3):
        feed(learner, make_batch(HYBRID, [10], seed=seed))
    calls = collections.Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.update([name]) or original(*a, **k))

    count(capture.Packed, "upload")
    for name in ("cpu", "item", "tolist", "__bool__", "__float__", "to"):
        count(torch.Tensor, name)
    feed(learner, make_batch(HYBRID, [10], seed=3))
    assert calls == {"upload": 10, "cpu": 1}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_acting_on_the_device_is_acting_on_the_graph(device, monkeypatch):
    monkeypatch.setattr(device_acting, "_WORTH_THREADS", 1)
    monkeypatch.setattr(device_acting, "_WORTH_A_GPU", 1)
    space = gym.Box(0, 255, (4, 40, 40), np.uint8, seed=0)
    (model,) = (
        make_learner(BOX, observation=space, device=device, network={"cnn": "nature"}).models().values()
    )
    seen = {"": np.stack([space.sample() for _ in range(3)])}
    (expected,) = model.snapshot().open(make_backend(None)).runner.run(["distribution"], seen)
    for _ in range(4):
        np.testing.assert_allclose(model.live.distribution(seen), expected, atol=1e-3)


@needs_gpu
def test_captured_steps_are_the_cpus(caplog):
    learners = [
        make_learner(HYBRID, device=device, policy_delay=2, train_freq=4, gradient_steps=4)
        for device in ("cpu", "cuda")
    ]
    for seed in range(8):
        cpu, cuda = (feed(each, make_batch(HYBRID, [4], seed=seed, masked=True)) for each in learners)
    assert cuda == pytest.approx(cpu, rel=2e-3, abs=1e-4)
    assert learners[1].step._engine._fixed
    assert not caplog.records


@needs_gpu
def test_a_loss_that_waits_runs_plainly_and_says_so(caplog):
    def waiting(rig, steps):
        loss = rig.f(steps.x).square().mean()
        rig.adams[0].minimize(loss * (2 if loss.item() > 0 else 1), 0.01)

    Rig("cuda", waiting).step.run([data(8)] * 5)
    assert caplog.text.count("cannot be captured") == 1


@needs_gpu
@pytest.mark.parametrize(
    "algorithm",
    [
        {"name": "ppo", "n_steps": 64, "learning_rate": 3e-3, "network": {"share_encoder": True}},
        {
            "name": "ppo",
            "n_steps": 64,
            "learning_rate": 3e-3,
            "network": {"memory": "lstm", "memory_size": 32},
        },
        {
            "name": "dqn",
            "buffer_size": 2000,
            "learning_rate": 3e-3,
            "train_freq": 2,
            "n_quantiles": 4,
            "prioritized": True,
        },
    ],
)
def test_images_are_learned_on_the_gpu(algorithm, tmp_path):
    run = {"steps": 2000, "device": "cuda"}
    assert train({"run": run, "algorithm": algorithm}, tmp_path, env=Picture).mean_return > 0.8
