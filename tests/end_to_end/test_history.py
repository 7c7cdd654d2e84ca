import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym

from relayrl_core import (
    SOLE_POLICY,
    Agent,
    Batch,
    Collector,
    ConfigError,
    Context,
    GymnasiumCopies,
    evaluate,
    load_model,
    make_backend,
    read_progress,
    train,
)
from tests.parts import chosen
from tests.plugins.algo_sac.stock import Picture
from tests.plugins.servers.test_inference import serving, zmq
from tests.policies import EVERY_LEAF, _Samples
from tests.robots import Drift

NETWORK = {"hidden": [32], "privileged": ["wind"], "history": 2}
PPO = {"name": "ppo", "n_steps": 32, "gamma": 0.5, "learning_rate": 0.01, "network": NETWORK}
OFF_POLICY = {"learning_starts": 200, "batch_size": 32, "gamma": 0.5, "learning_rate": 0.005}
DRIFT = {"id": "tests.robots:Drift", "count": 8}
BLIND_BEST = -3.0
"""A policy that sees only its place is off by half the wind at the highest stable gain: 12 steps of 0.25."""
PLACES = [{"place": np.float32([x])} for x in (0.1, 0.7, -0.4, 0.2, 0.9)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(
        {"run": {"steps": 6000}, "env": DRIFT, "algorithm": PPO}, tmp_path_factory.mktemp("run")
    ).model


def start(make, copies=3, **algorithm):
    env = GymnasiumCopies(make, copies)
    learner = chosen("algorithm", **algorithm).build(Context(copies=copies, task=env.task))
    collector = Collector(env, make_backend(None), np.random.default_rng(0))
    collector.reset(list(range(copies)))
    return learner, collector


def collect(learner, collector, steps):
    collector.use(learner.models())
    collector.run(steps)
    return collector.take().batches[SOLE_POLICY]


@pytest.mark.slow
def test_ppo_works_the_wind_out(trained):
    assert evaluate(trained, 50).mean_return > BLIND_BEST * 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_off_policy_learners_do_too_across_a_resume(name, tmp_path):
    env = DRIFT | {"count": 1}
    algorithm = OFF_POLICY | {"name": name, "train_freq": 1, "gradient_steps": 1, "network": NETWORK}
    for steps in (600, 2500):
        train({"run": {"steps": steps}, "env": env, "algorithm": algorithm}, tmp_path, resume=steps > 600)
    assert evaluate(tmp_path, 50).mean_return > BLIND_BEST * 0.8


def test_a_window_by_hand():
    learner, collector = start(lambda: Drift(length=4), 1, **PPO | {"normalize_observations": False})
    batch = collect(learner, collector, 5)
    (x0, x1, x2, x3, y0), (a0, a1, a2, a3, _) = batch.observations["place"][:, 0], batch.actions[""][:, 0] / 2
    wind, end = batch.observations["wind"][:, 0], batch.final_observations["place"][0, 0]
    seen, reached = learner.policy.parts.sequences(batch)
    expected = [
        [x0, x0, x0, 0, 0],
        [x0, x0, x1, 0, a0],
        [x0, x1, x2, a0, a1],
        [x1, x2, x3, a1, a2],
        [y0, y0, y0, 0, 0],
    ]
    windows = learner.policy.parts.encoder.windows(batch.observations, batch.carries)
    np.testing.assert_allclose(windows, expected, atol=1e-7)
    root = 2**0.5
    np.testing.assert_allclose(
        seen[3], [(x1 - x3) / root, (x2 - x3) / root, x3, a1 / root, a2 / root, wind[3]], atol=1e-6
    )
    np.testing.assert_allclose(
        reached[0], [(x2 - end) / root, (x3 - end) / root, end, a2 / root, a3 / root, wind[0]], atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(("history", "autograd"), [(1, False), (3, False), (3, True)])
def test_the_learner_the_actors_and_the_file_agree_in_every_kind_of_space(history, autograd):
    space = gym.Dict(EVERY_LEAF)
    network = {"hidden": [8], "history": history, "autograd": autograd}
    learner, collector = start(
        lambda: _Samples(space, space, True), **PPO | {"n_epochs": 1, "network": network}
    )
    for _ in range(2):  # The second rollout starts in mid-episode, after the normaliser has moved.
        learner.learn({SOLE_POLICY: collect(learner, collector, 96)}, 96, 0)
    batch, model = collect(learner, collector, 18), learner.models()[SOLE_POLICY].snapshot()
    shipped = load_model(model.data, metadata=model.metadata.to_json()).policy
    distribution, carries = shipped.runner.run(
        ["distribution", "next_carry"], batch.observations, batch.masks, batch.carries
    )
    outputs = learner.policy.policy.predict(learner.policy.parts.sequences(batch)[0])
    np.testing.assert_allclose(distribution[:, : outputs.shape[1]], outputs, atol=1e-5)
    log_probs = shipped.head.log_prob(distribution, batch.samples, batch.masks)
    np.testing.assert_allclose(log_probs, batch.log_probs, atol=1e-4)
    # The actors' next carries are the file's, but for the action that they drew.
    taken = np.hstack([column.reshape(18, -1) for column in batch.actions.values()])
    carries[:, -taken.shape[1] :] = taken
    np.testing.assert_allclose(batch.following(batch.carries, batch.final_carries), carries, atol=1e-6)


@pytest.mark.parametrize(("copies", "piece", "name"), [(1, 1, "sac"), (3, 15, "dqn")])
def test_the_replay_keeps_each_frame_once_and_gives_the_actors_windows(copies, piece, name):
    discrete = name == "dqn"
    settings = {"name": name, "buffer_size": 150, "n_steps": 2, "network": NETWORK | {"history": 4}}
    learner, collector = start(lambda: Drift(discrete, 20), copies, **settings)
    encoder, replay, batches = learner.parts.encoder, learner.replay, []
    while sum(map(len, batches)) < 400:  # Uniform actions, in episodes with both kinds of end.
        batches.append(collect(learner, collector, piece))
        replay.add(batches[-1])
    batch = Batch.concatenate(batches)
    assert batch.terminated.any() and batch.truncated.any()
    windows = [
        *encoder.windows(batch.observations, batch.carries),
        *encoder.windows(batch.final_observations, batch.final_carries),
    ]
    by_place = {window[4].item(): window for window in windows}
    drawn = replay.sample(2000, np.random.default_rng(0), n_steps=2)
    wrong = set()
    for window in (*drawn.windows, *drawn.next_windows):
        if not np.allclose(window, whole := by_place[window[4].item()], atol=1e-6):
            # Its past was overwritten, so it must begin with what is left, and have nothing of another episode.
            lost = np.count_nonzero(window[:5] == window[0]) - 1
            assert lost and window[:5].tolist() == [whole[lost]] * lost + whole[lost:5].tolist()
            assert not window[5:].reshape(4, -1)[:lost].any()
            wrong.add(window[4].item())
    assert len(wrong) <= 4 * copies
    without, _ = start(lambda: Drift(discrete), **settings | {"network": {}})
    assert replay.nbytes == without.replay.nbytes + 8 * 150


def test_step_an_agent_and_a_server_carry_as_onnxruntime_does(trained):
    session, model = onnxruntime.InferenceSession(trained / "model.onnx"), load_model(trained)
    theirs, ours, transport = np.zeros((1, 5), np.float32), None, zmq()
    remote = {"transport": transport, "agent": {"inference": "server", "deadline_seconds": 30}}
    with serving(transport, trained), Agent(remote) as client, Agent(model=trained) as agent:
        actors = agent.new_actor(), client.new_actor()
        for seen in PLACES:
            best, theirs = session.run(
                ["action", "next_carry"], {"input.place": seen["place"][None], "carry": theirs}
            )
            action, ours = model.step(seen, ours)
            np.testing.assert_allclose(ours, theirs[0], atol=1e-6)
            found = [action, *(actor.request_action(seen).value for actor in actors)]
            np.testing.assert_allclose(found, [best[0]] * 3, atol=1e-6)


@pytest.mark.parametrize("how", ["sample", "override", "record"])
def test_an_actor_remembers_the_action_that_was_applied(trained, how):
    model, applied = load_model(trained), np.float32([1.5])
    with Agent(model=trained) as agent:
        actor = agent.new_actor(deterministic=how != "sample")
        if how == "record":
            actor.record(PLACES[0], applied)
        elif how == "override":
            actor.request_action(PLACES[0])
            actor.override(applied)
        else:
            applied = actor.request_action(PLACES[0]).value
        output = actor.request_action(PLACES[1]).output
    _, carry = model.step(PLACES[0])
    assert abs(model.step(PLACES[1], carry)[0] - output) > 1e-3
    carry[-1:] = applied
    assert model.step(PLACES[1], carry)[0] == pytest.approx(output, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "iql"])
def test_a_clone_learns_from_episodes_in_pieces_and_ppo_goes_on(name, tmp_path):
    env, sink = Drift(), {"name": "arrow", "directory": str(tmp_path / "data")}
    config, rng = {"sinks": [sink], "agent": {"max_traj_length": 2}}, np.random.default_rng(0)
    with Agent(config, observation_space=env.observation_space, action_space=env.action_space) as agent:
        actor = agent.new_actor()
        for episode in range(60):
            (seen, _), reward = env.reset(seed=episode), 0.0
            for step in range(env.length):
                push = np.clip(-seen["place"] - seen["wind"] * bool(step) + rng.normal(0, 0.2), -2, 2)
                actor.record(seen, push, reward=reward)
                seen, reward, *_ = env.step(push)
            actor.flag_last_action(reward, True, seen)
    algorithm = {"name": name, "network": NETWORK | {"activation": "tanh"}}
    algorithm |= (
        {"beta": 0.3} if name == "iql" else {}
    )  # So short a run leaves its critics too rough to lean on.
    tables = {
        "run": {"updates": 600},
        "env": DRIFT,
        "data": {"path": sink["directory"]},
        "algorithm": algorithm,
    }
    clone = train(tables, tmp_path / "clone").model
    assert (score := evaluate(clone, 30).mean_return) > BLIND_BEST * 0.7
    still = PPO | {"learning_rate": 0.0, "normalize_observations": False}
    run = {"steps": 8, "start_from": str(clone)}
    again = train({"run": run, "env": DRIFT, "algorithm": still}, tmp_path / "ppo").model
    assert evaluate(again, 30).mean_return == pytest.approx(score, abs=0.01)


@pytest.mark.slow
def test_mappo_and_collectors_start_from_the_actors_probabilities(tmp_path):
    env = {"name": "pettingzoo", "id": "tests.robots:TeamLottery", "count": 2, "state": "environment"}
    still = PPO | {"learning_rate": 0.0, "normalize_observations": False}
    for name, tables in {
        "team": {"env": env, "algorithm": still | {"name": "mappo"}},
        "collectors": {"env": DRIFT, "algorithm": still, "collectors": {"count": 1}},
    }.items():
        train({"run": {"steps": 512}} | tables, tmp_path / name)
        *_, last = read_progress(tmp_path / name / "progress.csv")
        assert float(last["approx_kl"]) < 1e-10


@pytest.mark.parametrize(
    ("make", "algorithm", "message"),
    [
        (Drift, {"name": "ppo", "network": {"history": 2, "memory": "gru"}}, "both history and memory"),
        (Picture, {"name": "ppo", "network": {"history": 2}}, "not for images.*FrameStackObservation"),
        (Drift, {"name": "sac", "her": {}, "network": {"history": 2}}, "her cannot be used with.*history"),
        (Drift, {"name": "ppo", "network": {"history": 257}}, r"network\.history.*256"),
    ],
)
def test_what_it_cannot_be_combined_with_is_refused(make, algorithm, message):
    with pytest.raises(ConfigError, match=message):
        start(make, **algorithm)


def test_a_run_starts_only_from_the_same_history(trained, tmp_path):
    algorithm = PPO | {"network": NETWORK | {"history": 3}}
    with pytest.raises(ConfigError, match=r"network\.history is 3, but the saved weights were made with 2"):
        train(
            {"run": {"steps": 8, "start_from": str(trained)}, "env": DRIFT, "algorithm": algorithm}, tmp_path
        )
