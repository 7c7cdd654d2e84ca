"""The GPU's way through the torch engine, on a simulated device. The last tests need a real one."""

import gc
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from threadpoolctl import threadpool_limits
from torch.torch_version import TorchVersion

from relayrl_core import RelayError, make_backend, train
from relayrl_nets import Minibatch
from relayrl_nets.engines import capture
from relayrl_nets.export import device_acting
from tests.plugins.algo_sac.stock import BOX, HYBRID, Picture, feed, make_batch, make_learner
from tests.plugins.nets import simulated_cuda
from tests.plugins.nets.test_step import Rig, data, two_moves

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """Drawing a rig's first weights on several threads takes seconds when other tests have the cores."""
    with threadpool_limits(1, "blas"):
        yield


def one_move(rig, steps, scale=1.0):
    rig.adams[0].minimize((rig.f(steps.x) - scale * steps.y).square().mean(), 0.01)


def waiting(rig, steps):
    one_move(rig, steps, 2 if steps.x.sum().item() > 0 else 1)


def stepped(engine, function, count=5):
    rig = Rig(engine, function)
    rig.step.run([data(8, seed) for seed in range(count)])
    return rig


def assert_as_on_the_cpu(function):
    np.testing.assert_allclose(
        stepped("cuda", function).weights(), stepped("torch", function).weights(), atol=1e-5
    )


def test_a_graph_takes_the_same_steps_at_changing_rates(cuda):
    plain, captured = Rig("torch", two_moves), Rig("cuda", two_moves)
    for rate in (0.01, 0.003, 0.0, 0.02):
        ours, theirs = (rig.step.run([data(20, n) for n in range(3)], rate=rate) for rig in (captured, plain))
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)
        np.testing.assert_allclose(ours["moved"], theirs["moved"], atol=1e-5)
    np.testing.assert_allclose(captured.weights(), plain.weights(), atol=1e-5)
    assert cuda.replays == 10


def test_a_step_is_one_pinned_copy_and_an_update_one_wait(cuda):
    learner = make_learner(HYBRID, device="cuda", train_freq=10, gradient_steps=10)
    for seed in range(3):
        feed(learner, make_batch(HYBRID, [10], seed=seed))
    before = np.array([cuda.replays, cuda.pinned_copies, cuda.waits])
    feed(learner, make_batch(HYBRID, [10], seed=3))
    assert ([cuda.replays, cuda.pinned_copies, cuda.waits] - before).tolist() == [10, 10, 1]
    assert not cuda.pageable_copies


def test_the_simulation_refuses_a_host_tensor(cuda):
    with pytest.raises(RuntimeError, match="same device"):
        stepped("cuda", lambda rig, steps: one_move(rig, steps, torch.ones(8, 1)))


def test_the_simulation_shows_a_stale_input(cuda, monkeypatch):
    assert_as_on_the_cpu(one_move)
    upload, first = capture.Packed.upload, {}
    monkeypatch.setattr(
        capture.Packed, "upload", lambda packed, arrays: upload(packed, first.setdefault(packed, arrays))
    )
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_as_on_the_cpu(one_move)


def test_the_simulation_replays_no_python(cuda):
    calls = []
    stepped("cuda", lambda rig, steps: calls.append(one_move(rig, steps)), count=9)
    assert (len(calls), cuda.replays) == (3, 7)  # A plain step, the rehearsal and the capture.


def test_the_simulation_notices_pinned_memory_that_changes_in_flight(cuda, monkeypatch):
    monkeypatch.setattr(simulated_cuda.Event, "synchronize", lambda _: None)
    with pytest.raises(AssertionError, match="changed in flight"):
        stepped("cuda", one_move)


def test_a_loss_that_waits_is_not_captured(cuda, caplog):
    assert_as_on_the_cpu(waiting)
    assert caplog.text.count("cannot be captured as a CUDA graph (it waits") == 1
    assert not cuda.replays


def test_only_a_torch_that_survives_a_failed_capture_goes_on(cuda, monkeypatch, caplog):
    def waits_unforeseen(rig, steps):
        (waiting if cuda.capturing else one_move)(rig, steps)

    monkeypatch.setattr(capture.torch, "__version__", TorchVersion("2.9.1+cu128"))
    with pytest.raises(RelayError, match=r"not permitted.*torch 2\.9\.1.*Install torch 2\.13"):
        stepped("cuda", waits_unforeseen)
    monkeypatch.setattr(capture.torch, "__version__", TorchVersion("2.13.0+cu130"))
    assert_as_on_the_cpu(waits_unforeseen)
    assert caplog.text.count("cannot be captured") == 1
    assert gc.isenabled()


def test_graphs_outlive_another_learners_on_the_same_stream_and_then_go(cuda):
    rigs = [stepped("cuda", one_move, count=3) for _ in range(3)]  # The simulation has two streams.
    stream = rigs[2].step._engine.graphs._stream
    del rigs[0]
    gc.collect()
    rigs[1].step.run([data(8, seed) for seed in (3, 4)])
    np.testing.assert_allclose(rigs[1].weights(), stepped("torch", one_move).weights(), atol=1e-5)
    rigs.clear()
    gc.collect()
    assert stream.workspace == 2


def test_rows_may_count_from_the_end_and_one_out_of_range_moves_nothing(cuda):
    rigs, columns = [Rig(engine, one_move) for engine in ("torch", "cuda")], data(8)
    for rig in rigs:
        rig.step.run(Minibatch(columns, np.array([n, -n - 1], np.int32)) for n in range(4))
        with pytest.raises(IndexError, match="index 8 is out of bounds"):
            rig.step.run([Minibatch(columns, np.array([0, 8]))])
    np.testing.assert_allclose(*(rig.weights() for rig in rigs), atol=1e-5)
    assert cuda.replays == 2


def cudnn_settings():
    return torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark


def test_cudnn_is_deterministic_while_any_learner_learns_and_no_longer(cuda, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    seen, entered, leave = set(), threading.Event(), threading.Event()
    other = Rig("cuda", one_move).f.parameters.compute

    def learn_beside():
        with other.learning():
            entered.set()
            leave.wait(60)

    def noting(rig, steps):
        seen.add(cudnn_settings())
        thread.start()
        assert entered.wait(60)

    thread = threading.Thread(target=learn_beside)
    stepped("cuda", noting, count=1)
    seen.add(cudnn_settings())
    leave.set()
    thread.join()
    assert seen == {(True, False)}
    assert cudnn_settings() == (False, True)


@pytest.mark.parametrize("device", ["cpu", "simulated", pytest.param("cuda", marks=needs_gpu)])
def test_acting_on_the_device_is_acting_on_the_graph(device, monkeypatch, request):
    if device == "simulated":
        request.getfixturevalue(device := "cuda")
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
