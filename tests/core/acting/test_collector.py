import contextlib
import gc
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import attrs
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from relayrl_core import (
    Agent,
    Collector,
    GymnasiumCopies,
    GymnasiumVector,
    Head,
    Joiner,
    Layout,
    load_model,
    make_backend,
    spawn_seeds,
    train,
)
from tests.tasks import Counter, linear_onnx, small_run


def makers():
    return [lambda: Counter(3), lambda: Counter(4, truncate=True)]


def looped():
    each = iter(makers())
    return GymnasiumCopies(lambda: next(each)(), 2)


def same_step():
    # In this mode Gymnasium itself loses the final observation of an environment that reuses its buffer.
    copying = [
        lambda make=make: gymnasium.wrappers.TransformObservation(make(), np.copy, None) for make in makers()
    ]
    return GymnasiumVector(SyncVectorEnv(copying, autoreset_mode=AutoresetMode.SAME_STEP, copy=False))


@pytest.mark.parametrize(
    "make",
    [
        looped,
        lambda: GymnasiumVector(SyncVectorEnv(makers(), autoreset_mode=AutoresetMode.NEXT_STEP, copy=False)),
        same_step,
    ],
    ids=["loop", "next-step", "same-step"],
)
def test_no_stored_step_goes_from_a_final_observation_to_a_first(make):
    model = load_model(linear_onnx(inputs=1))
    collector = Collector(make(), model.backend, None)
    collector.use({"default": model})
    collector.reset([0, 1])
    joiner, episodes, returns = Joiner(), [], []
    for wanted in (1, 7, 2, 5, 3, 11):
        collector.run(wanted)
        experience = collector.take()
        (batch,) = experience.batches.values()
        seen = batch.observations[""]
        assert len(batch) == experience.steps >= wanted
        np.testing.assert_array_equal(batch.following(seen, batch.final_observations[""]), seen + 1)
        episodes += joiner.add(batch.trajectories())
        returns += experience.returns
    assert {(e.terminated, e.truncated, *e.rewards) for e in episodes} == {
        (1, 0, 1, 2, 3),
        (0, 1, 1, 2, 3, 4),
    }
    assert len({episode.id for episode in episodes}) == len(episodes) == len(returns)
    assert set(returns) == {6, 10}


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4"])
def test_a_backend_that_binds_its_arrays_collects_the_same_steps_as_one_that_cannot(tmp_path, env):
    model = load_model(train(small_run(env={"id": env}), tmp_path).model)

    def collect(backend):
        copies = GymnasiumCopies(lambda: gymnasium.make(env), 100)
        collector = Collector(copies, make_backend(backend), np.random.default_rng(0))
        collector.use({"default": model})
        collector.reset(list(range(100)))
        collector.run(5000)  # More than one block of noise.
        return collector.take().batches["default"]

    bound, plain = collect("onnx"), collect("numpy")
    assert (bound.samples.dtype, bound.actions[""].dtype) == (np.float32, plain.actions[""].dtype)
    for name in ("samples", "log_probs", "rewards", "lengths"):
        np.testing.assert_allclose(getattr(bound, name), getattr(plain, name), atol=1e-2)


def test_wherever_a_swap_is_overtaken_each_step_comes_from_the_weights_of_its_version(tmp_path):
    models = [
        attrs.evolve(load_model(train(small_run(run={"seed": n}), tmp_path / str(n)).model), version=n)
        for n in range(2)
    ]
    copies = GymnasiumCopies(lambda: gymnasium.make("CartPole-v1"), 2)
    collector = Collector(copies, make_backend("onnx"), np.random.default_rng(0))
    collector.use({"default": models[0]})
    collector.reset([0, 1])

    def step_meanwhile(frame, *_):
        """Steps at each place where `use` could lose the interpreter to the stepping thread."""
        if frame.f_globals.get("__name__") == Collector.__module__:
            collector.step()

    sys.setprofile(step_meanwhile)
    try:
        collector.use({"default": models[1]})
    finally:
        sys.setprofile(None)
    collector.run(20)
    batch = collector.take().batches["default"]
    assert set(batch.versions) == {0, 1}
    expected = [
        m.policy.head.log_prob(m.forward(batch.observations[""]), batch.samples, None) for m in models
    ]
    assert np.median(np.abs(expected[0] - expected[1])) > 1e-4
    np.testing.assert_allclose(batch.log_probs, np.choose(batch.versions, expected), atol=1e-6)


@pytest.mark.slow
def test_threads_that_share_a_policy_each_get_the_answer_to_their_own_observation(tmp_path):
    model = load_model(train(small_run(env={"id": "Pendulum-v1"}), tmp_path).model)
    observations = np.random.default_rng(0).normal(size=(4000, 3)).astype(np.float32)
    with ThreadPoolExecutor(8) as pool:
        # An array takes the short way, and a list the long one.
        for given in (observations, observations.tolist()):
            outputs = list(pool.map(lambda row: model.policy.act(row, None, None)[1].output, given))
            np.testing.assert_allclose(outputs, model.forward(observations), atol=1e-5)


@pytest.mark.slow
def test_a_large_model_is_copied_for_its_actors_after_every_update(tmp_path):
    # With one minibatch an update, the policy that learns is the one that acted, unless that was an old copy.
    algorithm = {"n_steps": 128, "n_epochs": 1, "batch_size": 512, "network": {"hidden": [512, 512]}}
    reports = []
    result = train(small_run(2048, algorithm=algorithm), tmp_path, on_progress=reports.append)
    assert len(load_model(result.model).data) > 1 << 20
    assert len(reports) > 2
    assert max(report.metrics["approx_kl"] for report in reports) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("user", ["collector", "agent"])
def test_a_replaced_model_is_freed_without_the_garbage_collector(tmp_path, user):
    path = train(small_run(), tmp_path).model

    def sessions():
        return sum(type(each) is onnxruntime.InferenceSession for each in gc.get_objects())

    collector = Collector(
        GymnasiumCopies(lambda: gymnasium.make("CartPole-v1"), 2), make_backend("onnx"), None
    )
    collector.use({"default": load_model(path)})
    collector.reset([0, 1])
    counts = []
    with Agent(model=path) as agent, contextlib.ExitStack() as stack:
        actor = agent.new_actor()
        stack.callback(gc.enable)
        gc.disable()
        for _ in range(6):
            if user == "agent":
                agent.update_model(path)
                actor.request_action(np.zeros(4, np.float32))
                actor.flag_last_action(0.0)
            else:
                collector.use({"default": load_model(path)})
                collector.run(4)
                collector.take()
            counts.append(sessions())
    assert counts[-1] == counts[1]


def test_ordinary_steps_are_read_as_any_other():
    def collect(info):
        def make():
            env = gymnasium.make("Pendulum-v1", max_episode_steps=7)
            step = env.step
            env.step = lambda action: (*step(action)[:4], info())
            return env

        copies, outcomes = GymnasiumCopies(make, 3), []
        copies.reset([1, 2, 3])
        for torque in np.linspace(-2, 2, 20, dtype=np.float32):
            (outcome,) = copies.step({"agent": {"": np.full((3, 1), torque)}}).values()
            flags = outcome.terminated, outcome.truncated, outcome.over
            seen = outcome.reached.observations[""], outcome.following.observations[""]
            outcomes.append(np.column_stack([outcome.rewards, *flags, *seen]))
        return outcomes

    # Only a plain dict takes the short way.
    np.testing.assert_array_equal(collect(dict), collect(OrderedDict))


def test_adjacent_seeds_share_no_copy():
    assert not set(spawn_seeds(64, 0)) & set(spawn_seeds(64, 1))


def test_samples_follow_the_masked_softmax():
    head = Head(Layout(spaces.Discrete(3, start=5)))
    logits = np.tile(np.log(np.float32([1, 100, 3])), (20_000, 1))
    masks = np.tile([True, False, True], (20_000, 1))
    samples = head.sample(logits, masks, np.random.default_rng(0))
    actions = head.decode(samples)[""]
    assert set(actions) == {5, 7}
    assert np.mean(actions == 7) == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(
        np.exp(head.log_prob(logits, samples, masks)), np.where(actions == 7, 0.75, 0.25), 1e-5
    )


@pytest.mark.parametrize("kind", ["gaussian", "squashed"])
def test_log_probabilities_match_torch(kind):
    space = gymnasium.spaces.Tuple([spaces.Discrete(3), spaces.Box(2, 10, (2,))])
    head, rng = Head(Layout(space), kind), np.random.default_rng(0)
    distribution = rng.normal(0, 0.5, (50, 7)).astype(np.float32)
    samples = head.sample(distribution, None, rng)
    given, drawn = torch.tensor(distribution).double(), torch.tensor(samples).double()
    normal, values = torch.distributions.Normal(given[:, 3:5], given[:, 5:].exp()), drawn[:, 1:]
    if kind == "squashed":
        normal = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
        values = values.tanh()
    expected = torch.distributions.Categorical(logits=given[:, :3]).log_prob(drawn[:, 0]) + normal.log_prob(
        values
    ).sum(1)
    np.testing.assert_allclose(head.log_prob(distribution, samples, None), expected, atol=1e-4)
    np.testing.assert_allclose(head.decode(samples)["1"], 6 + 4 * values.clip(-1, 1), atol=1e-5)
