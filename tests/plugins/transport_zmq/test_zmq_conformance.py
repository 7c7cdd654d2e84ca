import pytest

from relayrl_core.testing import TransportSuite
from tests.parts import chosen
from tests.processes import free_port


@pytest.mark.slow
class TestZmq(TransportSuite):
    @pytest.fixture
    def build_transport(self):
        training, inference = f"tcp://127.0.0.1:{free_port()}", f"tcp://localhost:{free_port()}"
        return chosen("transport", name="zmq", address=training, inference_address=inference).build
