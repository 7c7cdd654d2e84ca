import pytest

from relayrl_core.testing.transport import TransportSuite
from relayrl_transport_zmq import build
from relayrl_transport_zmq.config import ZmqConfig
from tests.processes import free_port


class TestZmq(TransportSuite):
    @pytest.fixture
    def build_transport(self):
        config = ZmqConfig(
            address=f"tcp://127.0.0.1:{free_port()}", inference_address=f"tcp://localhost:{free_port()}"
        )
        return lambda context: build(config, context)
