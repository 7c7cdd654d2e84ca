import numpy as np
import pytest

from relayrl_core.testing import AlgorithmSuite
from relayrl_dqn import DqnConfig, build
from relayrl_dqn.replay import Replay


class TestDqn(AlgorithmSuite):
    @pytest.fixture
    def build_learner(self):
        config = DqnConfig(learning_starts=100, buffer_size=300, gradient_steps=16, gamma=0.5)
        return lambda context: build(config, context)


@pytest.mark.parametrize("sizes", [[7], [2, 2, 3]])
def test_a_full_replay_keeps_the_latest_steps(sizes):
    replay = Replay(3)
    for part in np.split(np.arange(7), np.cumsum(sizes)[:-1]):
        replay.add({"step": part})
    assert set(replay.sample(100, np.random.default_rng(0))["step"]) == {4, 5, 6}
