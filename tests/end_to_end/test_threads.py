import os
import re
import subprocess
import sys

import pytest

from relayrl_core import train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("steps", "algorithm"),
    [(130, {"name": "sac"}), (4096, {"name": "ppo", "n_steps": 256, "batch_size": 2048})],
)
def test_the_weights_are_the_same_on_one_thread_as_on_two(tmp_path, steps, algorithm):
    def weights(threads):
        env = {"id": "Pendulum-v1", "count": 8}
        result = train(
            {"run": {"steps": steps, "threads": threads}, "env": env, "algorithm": algorithm},
            tmp_path / str(threads),
        )
        assert result.metrics["gradient_steps"] > 2
        return (result.model / "model.onnx").read_bytes()

    assert weights(1) == weights(2)


def test_torchs_threads_sleep_when_idle_and_the_environment_is_left_as_it_was():
    program = """
import os
from relayrl_nets import Compute, NetworkConfig
from relayrl_core import Context
Compute(Context(), NetworkConfig(autograd=True))
assert "OMP_WAIT_POLICY" not in os.environ
"""
    env = {k: v for k, v in os.environ.items() if k != "OMP_WAIT_POLICY"} | {"OMP_DISPLAY_ENV": "VERBOSE"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True
    )
    assert re.search(r"GOMP_SPINCOUNT ?= ?'0'|KMP_BLOCKTIME ?= ?'0", done.stderr), done.stderr
