import os
import subprocess
import sys

import pytest

from relayrl_core import ConfigError, load_model
from tests.core.model.graphs import linear, masked


def test_a_device_that_onnxruntime_lacks_is_refused_and_auto_is_not():
    with pytest.raises(ConfigError, match='"mps"'):
        load_model(linear(), "onnx", device="mps")
    assert load_model(linear(), "onnx", device="auto").act([1, 2]).tolist() == [1, 4, 1]


@pytest.mark.slow
def test_acting_is_quiet_sends_no_telemetry_and_needs_neither_torch_nor_onnx():
    program = (
        "import os, sys, relayrl_core\n"
        "relayrl_core.load_model(sys.stdin.buffer.read()).act([1, 2])\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], *{'torch', 'onnx', 'onnxruntime'} & sys.modules.keys())"
    )
    environment = {key: text for key, text in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run(
        [sys.executable, "-c", program], input=masked(optional=True), capture_output=True, env=environment
    )
    assert (done.stdout.split(), done.stderr) == ([b"1", b"onnxruntime"], b"")
