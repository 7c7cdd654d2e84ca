import pytest

from relayrl_core.testing import EnvironmentSuite, SinkSuite
from tests.parts import built, chosen

TABLES = {
    "vector": {"id": "CartPole-v1"},
    "continuous": {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 9}},
    "nested": {"id": "Blackjack-v1"},
    "masks": {"id": "Taxi-v4", "kwargs": {"max_episode_steps": 9}},
}


@pytest.mark.slow
class TestGymnasium(EnvironmentSuite):
    @pytest.fixture(params=TABLES)
    def build_environment(self, request):
        return chosen("env", **TABLES[request.param]).build


class TestMemory(SinkSuite):
    """Its place is the process, so every sink that was built is read."""

    @pytest.fixture
    def sinks(self):
        return []

    @pytest.fixture
    def build_sink(self, sinks):
        def build(_):
            sinks.append(built("sink", "memory"))
            return sinks[-1]

        return build

    @pytest.fixture
    def read_back(self, sinks):
        return lambda: [each for sink in sinks for held in sink.read(False).values() for each in held]
