import pytest

from relayrl_backend_numpy import NumpyConfig, build
from relayrl_core.testing import BackendSuite


class TestNumpy(BackendSuite):
    @pytest.fixture
    def build_backend(self):
        return lambda context: build(NumpyConfig(), context)
