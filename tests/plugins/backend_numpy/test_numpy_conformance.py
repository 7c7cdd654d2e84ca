import pytest

from relayrl_backend_numpy import build
from relayrl_core.testing import BackendSuite


class TestNumpy(BackendSuite):
    @pytest.fixture
    def build_backend(self):
        return lambda context: build(None, context)
