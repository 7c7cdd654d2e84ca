"""The plugins and the kernel that a release gave as examples work unchanged."""

import shutil

import numpy as np
import pytest

import relayrl_backend_torch as nets
from relayrl_core import Context
from tests.processes import environment, relayrl_json
from tests.projects import python
from tests.release import stored


@pytest.mark.parametrize("examples", stored.each("examples"))
def test_the_plugins_pass_their_own_tests(examples, tmp_path):
    copy = shutil.copytree(examples, tmp_path / "examples")
    options = [
        "-q",
        "-p",
        "no:cacheprovider",
        "-o",
        f"pythonpath={' '.join(stored.EXAMPLES)}",
        "--rootdir",
        copy,
    ]
    report = python("-m", "pytest", *options, site=tmp_path, cwd=copy).splitlines()[-1]
    assert "passed" in report
    assert "skipped" not in report


@pytest.mark.parametrize("run", stored.each("runs/example_*"))
def test_a_plugin_is_found_and_carries_its_run_on(run, tmp_path):
    env = environment(*stored.examples_on_path(run.parents[1], tmp_path / "site"))
    copy, before = shutil.copytree(run, tmp_path / "run"), stored.read_checkpoint(run)[0]["counters"]
    report = relayrl_json("train", copy / "config.toml", "--resume", "--set", "run.steps=256", env=env)
    assert report["steps"] == 256
    assert report["updates"] >= 2 * before["updates"]


@pytest.mark.parametrize("example", stored.each("examples/kernel.txt"))
def test_the_kernel_gives_the_gradient_of_a_squared_error_and_steps_downhill(example):
    config, rng = nets.NetworkConfig(hidden=(5,)), np.random.default_rng(0)
    mlp, compute = nets.Mlp("net", 3, 1, config), nets.Compute(Context(), config)
    weights, inputs = nets.Parameters(mlp.initial(rng), compute), rng.standard_normal((40, 3))
    network, targets = nets.TunedMlp(mlp, weights), inputs.sum(axis=1)
    before, errors = weights.values.copy(), network.predict(inputs)[:, 0] - targets
    names = {"nets": nets, "network": network, "weights": weights, "compute": compute, "rate": 1e-3}
    exec(
        example.read_text(),
        names := names | {"adam": nets.Adam(weights), "inputs": inputs, "targets": targets},
    )
    np.testing.assert_allclose(np.ravel(names["errors"]), errors, atol=1e-5)
    # Adam's first step moves each weight by the rate, so the loss falls by the rate times the slopes' sizes.
    np.testing.assert_allclose(weights.values, before - 1e-3 * np.sign(weights.gradients), atol=1e-6)
    fall = (np.square(errors).mean() - np.square(network.predict(inputs)[:, 0] - targets).mean()) / 2
    assert fall == pytest.approx(1e-3 * np.abs(weights.gradients).sum(), rel=0.02)
