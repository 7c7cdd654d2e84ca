import pytest

from relayrl_core.testing.transport import TransportSuite
from relayrl_transport_nats import build
from relayrl_transport_nats.config import NatsConfig
from tests.nats_server import NatsServer


class TestNats(TransportSuite):
    @pytest.fixture
    def build_transport(self):
        with NatsServer() as broker:
            yield lambda context: build(NatsConfig(address=broker.address), context)
