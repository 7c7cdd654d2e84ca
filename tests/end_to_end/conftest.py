import pytest

from tests.nats_server import NatsServer
from tests.processes import free_port


@pytest.fixture
def broker():
    with NatsServer() as server:
        yield server


@pytest.fixture
def transport(request):
    """A `[transport]` table for the name that the test is parametrised with."""
    address = (
        request.getfixturevalue("broker").address
        if request.param == "nats"
        else f"tcp://127.0.0.1:{free_port()}"
    )
    return {"name": request.param, "address": address, "connect_seconds": 120}
