"""Each suite is shown a real part with one fault put in, and must find it."""

from types import SimpleNamespace

import attrs
import gymnasium
import pytest

import relayrl_algo_ppo
import relayrl_core.testing as suites
from relayrl_core import Context, GymnasiumCopies, Schedule, State, make_backend
from tests.parts import built


def cartpole(copies):
    return GymnasiumCopies(lambda: gymnasium.make("CartPole-v1"), copies)


def test_a_backend_that_copies_live_weights_fails():
    real = make_backend("onnx")
    faulty = SimpleNamespace(
        open=lambda d, m, weights: real.open(d, m, {n: w.copy() for n, w in weights.items()})
    )
    with pytest.raises(AssertionError, match="not equal"):
        suites.BackendSuite().test_a_session_sees_its_weights_change(faulty, None)


def test_a_sink_that_forgets_truncation_fails():
    sink = built("sink", "memory")

    def read_back():
        return [attrs.evolve(each, truncated=False) for held in sink.read(True).values() for each in held]

    check = suites.SinkSuite().test_closing_stores_any_trajectory_whole
    check(lambda _: sink, read_back, "cut")
    with pytest.raises(AssertionError):
        check(lambda _: sink, read_back, "truncated")


def test_an_environment_that_ignores_its_seeds_fails():
    real, seeds = cartpole(1), iter([1, 2])
    faulty = SimpleNamespace(task=real.task, step=real.step, reset=lambda _: real.reset([next(seeds)]))
    with pytest.raises(AssertionError, match="not equal"):
        suites.EnvironmentSuite().test_the_same_seeds_start_the_same_episodes_afresh(faulty, 1)


def test_an_environment_that_reuses_a_buffer_fails():
    real = cartpole(1)
    buffer = real.reset([0])["agent"].observations[""]

    def step(actions):
        outcomes = real.step(actions)
        reached = outcomes["agent"].reached.observations
        buffer[:], reached[""] = reached[""], buffer
        return outcomes

    faulty = SimpleNamespace(task=real.task, step=step, reset=real.reset)
    with pytest.raises(AssertionError, match="changed an earlier array"):
        suites.EnvironmentSuite().test_the_arrays_are_the_callers_to_keep(faulty, 1)


def ppo(env, seed, **settings):
    config = relayrl_algo_ppo.PpoConfig(n_steps=16, n_epochs=1, **settings)
    return relayrl_algo_ppo.build(config, Context(seed=seed, copies=4, task=env.task))


def test_an_algorithm_that_does_not_learn_fails():
    suite, env = suites.AlgorithmSuite(), cartpole(4)
    suite.steps, suite.good_return = 128, 90
    with pytest.raises(AssertionError, match=">= 90"):
        suite.test_it_learns(lambda seed: ppo(env, seed, learning_rate=Schedule.constant(0)), env)


def test_an_algorithm_that_leaves_its_optimiser_out_of_the_state_fails(tmp_path):
    env = cartpole(4)
    learner = ppo(env, 0)
    whole = learner.state()
    altered = {name: a + 1 if name.startswith("adam.") else a for name, a in whole.arrays.items()}
    learner.restore(State(altered, whole.values))
    learner.state = ppo(env, 0).state
    with pytest.raises(AssertionError, match="drifted apart"):
        suites.AlgorithmSuite().test_a_restored_learner_carries_on_alike(
            lambda s: ppo(env, s), env, learner, tmp_path
        )
