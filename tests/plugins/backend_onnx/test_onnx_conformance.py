import pytest

from relayrl_backend_onnx import build
from relayrl_core.testing import BackendSuite


class TestOnnx(BackendSuite):
    @pytest.fixture
    def build_backend(self):
        return lambda context: build(None, context)
