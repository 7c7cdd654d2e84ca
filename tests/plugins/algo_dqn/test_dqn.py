import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_algo_dqn import DqnConfig, build
from relayrl_core import ConfigError, Context, Schedule, Spaces, Task, evaluate, load_model, train
from relayrl_core.testing import AlgorithmSuite
from relayrl_nets import NetworkConfig
from tests.plugins.algo_sac.stock import BOX, CHOICE, OBSERVATION, Picture, feed, make_batch
from tests.plugins.algo_sac.test_loss import assert_alike, set_outputs
from tests.tasks import BitFlip

ALL = {"double": True, "dueling": True, "n_quantiles": 5, "n_steps": 3, "prioritized": True}


def make_learner(action=CHOICE, steps=None, autograd=False, **settings):
    network = NetworkConfig(hidden=(16, 12), activation="relu", autograd=autograd)
    config = DqnConfig(network=network, **{"buffer_size": 500, "learning_starts": 0} | settings)
    return build(config, Context(task=Task({"agent": Spaces(OBSERVATION, action)}), steps=steps))


@pytest.mark.slow
class TestDqn(AlgorithmSuite):
    steps = 2000

    @pytest.fixture(params=[{}, ALL], ids=["plain", "all"])
    def build_learner(self, request):
        rate, network = Schedule.constant(0.01), NetworkConfig(hidden=(16,))
        config = DqnConfig(
            learning_rate=rate,
            buffer_size=1000,
            gamma=0.5,
            target_update_interval=50,
            network=network,
            **request.param,
        )
        return lambda context: build(config, context)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, *({key: value} for key, value in ALL.items()), ALL])
def test_recorded_gradients_are_autograds(settings):
    results = []
    for autograd in (False, True):
        learner = make_learner(autograd=autograd, train_freq=51, **settings)
        learner.targets.parameters.values *= -2
        figures = feed(
            learner, make_batch(CHOICE, [20, 1, 30], masked=True, terminated=np.array([True, True, False]))
        )
        assert learner.step.engine == ("torch" if autograd else "compiled")
        results.append(figures | {k: a for k, a in learner.state().arrays.items() if ".first." in k})
    assert_alike(*results, 1e-6)


@pytest.mark.parametrize(
    ("settings", "terminated", "loss"),
    [
        # Option 2 is forbidden next. The network has (1, 2, 9), its target (6, 4, 9), and option 0 earned 1.
        ({}, False, 2.5),  # The target is 1 + 6/2, so the error is 3: 3 - 1/2.
        ({"double": True}, False, 1.5),  # The network chooses option 1: 1 + 4/2.
        ({}, True, 0.0),
    ],
)
def test_the_loss_by_hand(settings, terminated, loss):
    learner = make_learner(train_freq=1, gamma=0.5, **settings)
    set_outputs(learner.q.parameters, "q", [1, 2, 9])
    set_outputs(learner.targets.parameters, "q", [6, 4, 9])
    step = {
        "actions": {"": np.array([0])},
        "rewards": np.ones(1, np.float32),
        "terminated": np.array([terminated]),
    }
    masks = {"masks": np.ones((1, 3), bool), "final_masks": np.array([[True, True, False]])}
    assert feed(learner, make_batch(CHOICE, [1], **step, **masks))["loss"] == pytest.approx(loss)


def test_actors_get_each_options_mean(tmp_path):
    learner = make_learner(dueling=True, n_quantiles=2)
    set_outputs(
        learner.q.parameters, "q", [10, 20, 0, 2, 3, 5, 6, 8]
    )  # A value of 15; advantages of 1, 4 and 7.
    (model,) = learner.models().values()
    model.snapshot().save(tmp_path / "model")
    np.testing.assert_allclose(
        load_model(tmp_path / "model").forward(np.zeros((1, 3), np.float32)), [[12, 15, 18]], rtol=1e-6
    )


def test_targets_move_by_environment_steps_and_not_within_an_update():
    learner = make_learner(train_freq=10, gradient_steps=3, target_update_interval=20)
    first = learner.q.parameters.values.copy()
    feed(learner, make_batch(CHOICE, [10]))
    np.testing.assert_array_equal(learner.targets.parameters.values, first)
    second = learner.q.parameters.values.copy()
    feed(learner, make_batch(CHOICE, [10], seed=1))
    np.testing.assert_allclose(learner.targets.parameters.values, second, atol=1e-7)
    assert np.abs(second - first).max() > 1e-4


def test_actors_get_a_model_only_after_a_whole_update():
    learner = make_learner(train_freq=10, gradient_steps=8, learning_starts=7)
    figures = [feed(learner, make_batch(CHOICE, [10], seed=seed)) for seed in range(4)]
    assert [each.get("gradient_steps") for each in figures] == [None, 8, 16, 24]


def test_minibatches_that_are_drawn_together_are_different_rows():
    learner = make_learner(train_freq=200, gradient_steps=6, batch_size=16)
    run, seen = learner.step.run, []

    def spy(minibatches, **numbers):
        seen.extend(minibatches)
        return run(seen, **numbers)

    learner.step.run = spy
    feed(learner, make_batch(CHOICE, [200]))
    rewards = [tuple(each.columns["rewards"][each.rows]) for each in seen]
    assert [len(each) for each in set(rewards)] == [16] * 6


@pytest.mark.parametrize(("steps", "epsilon"), [(1000, 1 - 0.95 * 0.2), (None, 1 - 0.95 * 0.5)])
def test_epsilon_falls_with_or_without_an_end(steps, epsilon):
    learner = make_learner(steps=steps, exploration_steps=40)
    assert feed(learner, make_batch(CHOICE, [20]), 0.02)["epsilon"] == pytest.approx(epsilon)
    assert [m.metadata.meaning.epsilon for m in learner.models().values()] == [pytest.approx(epsilon)]


@pytest.mark.parametrize(("action", "remedy"), [(BOX, "td3"), (gym.MultiDiscrete([2, 2]), "ppo")])
def test_other_actions_are_refused(action, remedy):
    with pytest.raises(ConfigError, match=remedy):
        make_learner(action)


@pytest.mark.slow
def test_it_learns_from_images(tmp_path):
    algorithm = {"name": "dqn", "buffer_size": 1000, "learning_rate": 3e-3, "train_freq": 2}
    result = train({"run": {"steps": 800}, "algorithm": algorithm}, tmp_path, env=Picture)
    assert evaluate(result.model, 50, env=Picture).mean_return > 0.9


@pytest.mark.slow
def test_hindsight_learns_what_plain_replay_does_not(tmp_path):
    def success(name, **her):
        algorithm = {
            "name": "dqn",
            "learning_rate": 2e-3,
            "gamma": 0.8,
            "target_update_interval": 100,
            "batch_size": 128,
        }
        tables = {
            "run": {"steps": 6000},
            "algorithm": algorithm | {"buffer_size": 6000, "train_freq": 2} | her,
        }
        model = train(tables, tmp_path / name, env=lambda: BitFlip(9)).model
        return evaluate(model, 50, env=lambda: BitFlip(9)).success_rate

    assert success("her", her={}) > 0.8
    assert success("plain") < 0.3


def test_hindsight_needs_goals(tmp_path):
    with pytest.raises(ConfigError, match="achieved_goal"):
        train(
            {"run": {"steps": 9}, "env": {"id": "CartPole-v1"}, "algorithm": {"name": "dqn", "her": {}}},
            tmp_path,
        )
