import gymnasium
import numpy as np
import pytest

from relayrl_algo_td3 import Td3Config, build
from relayrl_core import ConfigError, Context, GymnasiumCopies, Schedule, Spaces, Task
from relayrl_core.testing import AlgorithmSuite
from relayrl_nets import NetworkConfig
from tests.plugins.algo_sac.stock import BOX, HYBRID, OBSERVATION, feed, make_batch
from tests.plugins.algo_sac.test_loss import assert_alike, set_outputs

DDPG = {"policy_delay": 1, "target_policy_noise": 0.0, "n_critics": 1}


def make_learner(action=BOX, autograd=False, **settings):
    network = NetworkConfig(hidden=(16, 12), activation="relu", autograd=autograd)
    config = Td3Config(
        network=network, **{"buffer_size": 500, "learning_starts": 0, "batch_size": 32} | settings
    )
    return build(config, Context(task=Task({"agent": Spaces(OBSERVATION, action)})))


class Echo(gymnasium.Env):
    """Four turns, each of which pays 1 less the distance from the number shown."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-1, 1, (5, 1)).astype(np.float32)
        return self.shown[0], {}

    def step(self, action):
        reward, self.shown = 1 - abs(action - self.shown[0]).item(), self.shown[1:]
        return self.shown[0], reward, len(self.shown) == 1, False, {}


@pytest.mark.slow
class TestTd3(AlgorithmSuite):
    steps = 2000

    @pytest.fixture
    def build_environment(self):
        return lambda context: GymnasiumCopies(Echo, context.copies)

    @pytest.fixture
    def build_learner(self):
        rate, network = Schedule.constant(0.005), NetworkConfig(hidden=(16,))
        config = Td3Config(learning_rate=rate, buffer_size=1000, batch_size=32, gamma=0.5, network=network)
        return lambda context: build(config, context)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, DDPG, {"n_steps": 3, "prioritized": True, "n_critics": 3}])
def test_recorded_gradients_are_autograds(settings):
    results = []
    for autograd in (False, True):
        learner = make_learner(autograd=autograd, train_freq=25, **settings)
        figures = feed(learner, make_batch(BOX, [20, 1, 30], terminated=np.array([True, True, False])))
        assert learner.step.engine == ("torch" if autograd else "compiled")
        results.append(
            figures | {k: a for k, a in learner.state().arrays.items() if ".first." in k or "target" in k}
        )
    assert_alike(*results, 1e-5)


def test_the_losses_by_hand():
    learner = make_learner(gamma=0.5, policy_delay=1, learning_rate=Schedule.constant(0))
    for name, value, target in [("critic1", 1, 8), ("critic2", 5, 4)]:
        set_outputs(learner.critic_adam.parameters, name, [value])
        set_outputs(learner.copies[1].parameters, name, [target])
    figures = feed(learner, make_batch(BOX, [1], rewards=np.ones(1, np.float32)))
    # Both aim at 1 + min(8, 4) / 2 = 3, and the actor asks only the first.
    assert (figures["critic_loss"], figures["actor_loss"]) == pytest.approx((4 + 4, -1))


def test_the_actor_is_delayed():
    learner = make_learner(policy_delay=3)
    feed(learner, make_batch(BOX, [7]))
    assert (learner.critic_adam.steps, learner.actor_adam.steps) == (7, 2)


def test_the_noise_is_the_configs_also_after_resuming():
    learner, resumed = make_learner(noise_std=0.3), make_learner(noise_std=0.05)
    feed(learner, make_batch(BOX, [7]))
    resumed.restore(learner.state())
    for each, spread in [(learner, 0.3), (resumed, 0.05)]:
        (model,) = each.models().values()
        np.testing.assert_allclose(np.exp(model.live.arrays["log_std"]), spread, rtol=1e-5)


def test_a_choice_is_refused():
    with pytest.raises(ConfigError, match="only continuous"):
        make_learner(HYBRID)
