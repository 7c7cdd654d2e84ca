import pytest

from relayrl_core.testing import AlgorithmSuite
from relayrl_dqn import DqnConfig, DqnLearner


class TestDqn(AlgorithmSuite):
    @pytest.fixture
    def build_learner(self):
        config = DqnConfig(learning_starts=100, buffer_size=300, gradient_steps=16, gamma=0.5)
        return lambda context: DqnLearner(config, context)
