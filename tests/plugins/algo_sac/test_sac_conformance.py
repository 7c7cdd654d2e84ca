import pytest

from relayrl_algo_sac import SacConfig, build
from relayrl_core import Schedule
from relayrl_core.testing import AlgorithmSuite
from relayrl_nets import NetworkConfig


class TestSac(AlgorithmSuite):
    steps = 2000

    @pytest.fixture
    def build_learner(self):
        config = SacConfig(
            learning_rate=Schedule.constant(0.01),
            buffer_size=1000,
            batch_size=32,
            learning_starts=100,
            gamma=0.5,
            train_freq=8,
            gradient_steps=4,
            network=NetworkConfig(hidden=(16,)),
        )
        return lambda context: build(config, context)
