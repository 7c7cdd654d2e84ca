import pytest

from relayrl_core.testing import AlgorithmSuite
from relayrl_reinforce import ReinforceConfig, build


class TestReinforce(AlgorithmSuite):
    @pytest.fixture
    def build_learner(self):
        return lambda context: build(ReinforceConfig(n_steps=16), context)
