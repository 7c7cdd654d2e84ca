import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper

from relayrl_core import ConfigError, ModelError, load_model, train
from tests.core.model.graphs import WEIGHTS, linear, serialise, value


@pytest.mark.slow
def test_it_acts_where_onnxruntime_and_torch_cannot_be_imported():
    program = (
        "import sys\n"
        "sys.modules.update(onnxruntime=None, torch=None)\n"
        "import relayrl_core\n"
        "print(relayrl_core.load_model(sys.stdin.buffer.read(), 'numpy').act([1, 2]).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", program], input=linear(), capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"[1.0, 4.0, 1.0]", b"")


def test_bfloat16_is_computed_as_such_and_passed_as_float32():
    ports = [[value(name, ["n", 2], TensorProto.BFLOAT16)] for name in "xy"]
    model = load_model(serialise([helper.make_node("Add", ["x", "x"], ["y"])], *ports), "numpy")
    # With 8 significant bits, 1.01 rounds to 1 + 1/128.
    np.testing.assert_array_equal(model.act([1.01, -3]), np.float32([2 + 1 / 64, -6]), strict=True)


def test_what_it_cannot_do_is_refused():
    unknown = serialise([helper.make_node("Dream", ["x"], ["y"])], [value("x", [1, 2])], [value("y", [1, 2])])
    with pytest.raises(ModelError, match=r"lacks an operator.*Dream"):
        load_model(unknown, "numpy")
    with pytest.raises(ConfigError, match='only on "cpu"'):
        load_model(linear(), "numpy", device="cuda")
    with pytest.raises(ModelError, match="no weights named v"):
        load_model(linear(), "numpy").backend.open(linear(), None, {"v": WEIGHTS})


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_a_trained_model_acts_as_on_onnxruntime(tmp_path, env):
    algorithm = {
        "name": "ppo",
        "n_steps": 64,
        "normalize_observations": True,
        "network": {"layer_norm": True},
    }
    path = train({"run": {"steps": 128}, "env": {"id": env}, "algorithm": algorithm}, out=tmp_path).model
    ours, theirs = load_model(path, "numpy"), load_model(path, "onnx")
    space = ours.metadata.meaning.spaces.observation
    space.seed(0)
    observations = [space.sample() for _ in range(8)]
    np.testing.assert_allclose(ours.forward(observations), theirs.forward(observations), atol=1e-5)
    for observation in observations:
        np.testing.assert_allclose(ours.act(observation), theirs.act(observation), atol=1e-5)
