import pytest

from relayrl_core.builtin.gymnasium.config import GymnasiumConfig
from relayrl_core.builtin.gymnasium.provider import build
from relayrl_core.builtin.live.memory import MemorySink
from relayrl_core.builtin.live.tables import MemoryConfig
from relayrl_core.testing import EnvironmentSuite, SinkSuite

CONFIGS = {
    "vector": GymnasiumConfig(id="CartPole-v1"),
    "continuous": GymnasiumConfig(id="Pendulum-v1", kwargs={"max_episode_steps": 9}),
    "nested": GymnasiumConfig(id="Blackjack-v1"),
    "masks": GymnasiumConfig(id="Taxi-v4", kwargs={"max_episode_steps": 9}),
}


class TestGymnasium(EnvironmentSuite):
    @pytest.fixture(params=CONFIGS)
    def build_environment(self, request):
        return lambda context: build(CONFIGS[request.param], context)


class TestMemory(SinkSuite):
    """Its place is the process, so every sink that was built is read."""

    @pytest.fixture
    def sinks(self):
        return []

    @pytest.fixture
    def build_sink(self, sinks):
        def build(_):
            sinks.append(MemorySink(MemoryConfig()))
            return sinks[-1]

        return build

    @pytest.fixture
    def read_back(self, sinks):
        return lambda: [each for sink in sinks for held in sink.read(False).values() for each in held]
