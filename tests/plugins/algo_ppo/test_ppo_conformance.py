import pytest

from relayrl_algo_ppo import PpoConfig, TeamConfig, build, build_team
from relayrl_core import Schedule
from relayrl_core.testing import AlgorithmSuite
from relayrl_nets import NetworkConfig
from tests.parts import chosen

QUICK = {"n_steps": 16, "n_epochs": 4, "learning_rate": Schedule.constant(0.01)}
QUICK["network"] = NetworkConfig(hidden=(16,))


class TestPpo(AlgorithmSuite):
    @pytest.fixture
    def build_learner(self):
        return lambda context: build(PpoConfig(**QUICK), context)


@pytest.mark.slow
class TestTeams(AlgorithmSuite):
    steps, good_return = 1000, 0.9

    @pytest.fixture
    def build_environment(self):
        return chosen("env", name="pettingzoo", id="tests.teams:Guess").build

    @pytest.fixture(params=["ippo", "mappo"])
    def build_learner(self, request):
        central = request.param == "mappo"
        return lambda context: build_team(
            TeamConfig(**QUICK, share_policies=central), context, central=central
        )
