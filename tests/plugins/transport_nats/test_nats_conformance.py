import pytest

from relayrl_core.testing import TransportSuite
from tests.nats_server import NatsServer
from tests.parts import chosen


@pytest.mark.slow
class TestNats(TransportSuite):
    @pytest.fixture
    def build_transport(self):
        with NatsServer() as broker:
            yield chosen("transport", name="nats", address=broker.address).build
