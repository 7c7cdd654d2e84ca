import json

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces as gym

import relayrl_nets as nets
from relayrl_algo_ppo import PpoConfig, build
from relayrl_core import (
    SOLE_POLICY,
    Agent,
    Collector,
    ConfigError,
    Context,
    GymnasiumCopies,
    InputError,
    ModelError,
    Schedule,
    evaluate,
    load_model,
    make_backend,
    read_progress,
    read_trajectories,
    train,
)
from relayrl_nets import NetworkConfig
from tests.links import started
from tests.plugins.algo_sac.stock import Picture, Targets
from tests.plugins.servers.test_inference import serving, zmq
from tests.processes import wait_for, write_config
from tests.tasks import Recall

NETWORK = {"hidden": [16], "memory": "lstm", "memory_size": 16}
PPO = {
    "name": "ppo",
    "n_steps": 32,
    "batch_size": 128,
    "n_epochs": 4,
    "learning_rate": 5e-3,
    "network": NETWORK,
}
RECALL = {"id": "tests.tasks:Recall", "count": 8}
SEEN = np.random.default_rng(0).uniform(-1, 1, (6, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(
        {"run": {"steps": 8000}, "env": RECALL, "algorithm": PPO}, tmp_path_factory.mktemp("run")
    ).model


def outputs_in_onnxruntime(bundle):
    session, carry, outputs = (
        onnxruntime.InferenceSession(bundle / "model.onnx"),
        np.zeros((1, 32), np.float32),
        [],
    )
    for observation in SEEN:
        inputs = {"input": observation[None], "carry": carry, "mask": np.ones((1, 3), bool)}
        output, carry = session.run(["output", "next_carry"], inputs)
        outputs.append(output[0])
    return np.array(outputs)


@pytest.mark.slow
def test_memory_learns_what_a_plain_policy_cannot(trained, tmp_path):
    assert evaluate(trained, 100).mean_return > 0.95
    plain = train(
        {"run": {"steps": 8000}, "env": RECALL, "algorithm": PPO | {"network": {"hidden": [16]}}}, tmp_path
    )
    assert evaluate(plain.model, 100).mean_return < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["lstm", "gru"])
@pytest.mark.parametrize("make", [lambda: Recall(5, True), lambda: Recall(90), Targets, Picture])
def test_the_learner_starts_from_the_actors_log_probabilities(make, memory):
    env, network = GymnasiumCopies(make, 3), NetworkConfig(hidden=(8,), memory=memory, memory_size=8)
    config = PpoConfig(
        n_steps=75, batch_size=50, n_epochs=1, learning_rate=Schedule(0.03, 0), network=network
    )
    learner, collector = (
        build(config, Context(copies=3, task=env.task)),
        Collector(env, make_backend(None), np.random.default_rng(0)),
    )
    collector.reset([0, 1, 2])
    for progress in (0, 0, 1):  # The last rollout starts in mid-episode, after a swap, and moves no weight.
        collector.use(learner.models())
        collector.run(learner.interval)
        batch = collector.take().batches[SOLE_POLICY]
        figures = learner.learn({SOLE_POLICY: batch}, len(batch), progress)
    policy, parts = learner.policy, learner.policy.parts

    def errors(steps):
        log_std = policy.policy.weight("log_std")
        found, _ = nets.log_prob_and_entropy(
            parts.head, policy.policy(steps.inputs), steps.samples, steps.masks, log_std
        )
        return {"error": (found - steps.log_probs).abs().max()}

    minibatch = nets.Minibatch(policy.prepare(batch), parts.shuffle(batch)[20:170])
    assert parts.gradient_step(errors).run([minibatch])["error"] < 1e-5
    assert figures["approx_kl"] < 1e-7


def test_a_truncated_episode_is_valued_with_its_memory():
    env = GymnasiumCopies(lambda: Recall(3, True), 1)
    learner = build(PpoConfig(network=NetworkConfig(memory="gru")), Context(task=env.task))
    collector = Collector(env, make_backend(None), np.random.default_rng(0))
    collector.reset([0])
    collector.use(learner.models())
    collector.run(40)
    batch = collector.take().batches[SOLE_POLICY]
    episode = batch.select(np.arange(len(batch.lengths)) == np.argmax(batch.truncated))
    seen = np.concatenate([episode.observations[""], episode.final_observations[""]])
    whole = {"features": seen, "carry": np.zeros((len(seen), 128), np.float32), "place": np.arange(len(seen))}
    expected = episode.rewards[-1] + 0.99 * learner.policy.critic.predict(whole)[-1, 0]
    assert learner.policy.prepare(episode)["returns"][-1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_over_the_link_too(tmp_path):
    algorithm = PPO | {"n_steps": 40, "learning_rate": 0.0}
    tables = {
        "run": {"out": "run", "steps": 400},
        "env": RECALL | {"count": 1},
        "algorithm": algorithm,
        "transport": zmq(),
    }
    config = write_config(tmp_path / "run.toml", tables | {"agent": {"learn": True, "max_traj_length": 3}})
    with started("serve", "training", config, log=tmp_path / "log") as server, Agent(config) as agent:
        actor, env, rng = agent.new_actor(), Recall(9, True), np.random.default_rng(0)
        for episode in range(45):
            (seen, info), over = env.reset(seed=episode), False
            while not over:
                action = actor.request_action(seen + rng.random(2, np.float32), info["action_mask"])
                seen, reward, *ends, info = env.step(action.value)
                over = any(ends)
            actor.flag_last_action(reward, ends[1], seen)
        wait_for(lambda: server.poll() is not None)
    divergences = [
        float(row["approx_kl"])
        for row in read_progress(tmp_path / "run/progress.csv")
        if row.get("approx_kl")
    ]
    assert divergences
    assert max(divergences) < 1e-10


@pytest.mark.slow
def test_step_and_batched_actors_carry_as_onnxruntime_does(trained, tmp_path):
    expected, model, carry = outputs_in_onnxruntime(trained), load_model(trained), None
    for observation, output in zip(SEEN, expected, strict=True):
        action, carry = model.step(observation, carry)
        assert action == output.argmax()
    sinks = [{"name": name, "directory": str(tmp_path / name)} for name in ("csv", "arrow")]
    with Agent({"sinks": sinks, "agent": {"max_traj_length": 4}}, trained) as agent:
        first, late = agent.new_actors(2)
        first.request_action(SEEN[0])
        for index in range(5):
            actions = agent.request_actions([first, late], [SEEN[index + 1], SEEN[index]])
            np.testing.assert_allclose([a.output for a in actions], expected[[index + 1, index]], atol=1e-5)
            agent.update_model(load_model(trained))
        first.flag_last_action()
        np.testing.assert_allclose(first.request_action(SEEN[0]).output, expected[0], atol=1e-5)
    for name in ("csv", "arrow"):
        piece = next(each for each in read_trajectories(tmp_path / name) if each.first_step == 4)
        assert model.step(piece.observations[0], piece.carry)[0] == piece.actions[0]
        assert piece.carry.any()


def test_a_remote_actor_keeps_its_carry_through_a_restart(trained):
    transport, outputs = zmq(), []
    with Agent({"transport": transport, "agent": {"inference": "server", "deadline_seconds": 30}}) as agent:
        actor = agent.new_actor()
        for part in (SEEN[:3], SEEN[3:]):
            with serving(transport, trained):
                outputs += [actor.request_action(each).output for each in part]
    np.testing.assert_allclose(outputs, outputs_in_onnxruntime(trained), atol=1e-5)


def test_it_never_runs_without_its_memory(trained):
    model = load_model(trained)
    assert json.loads((trained / "metadata.json").read_text())["relayrl"]["format_version"] == 2
    with pytest.raises(ModelError, match=r"model\.step"):
        model.act(SEEN[0])
    with pytest.raises(InputError, match=r"carry.*32"):
        model.step(SEEN[0], np.zeros(5))
    with pytest.raises(InputError, match="NaN"):
        model.step(SEEN[0], np.full(32, np.nan))


def test_it_resumes_and_starts_from_its_bundle(trained, tmp_path):
    tables = {
        "run": {"steps": 256, "start_from": str(trained)},
        "env": RECALL,
        "algorithm": PPO | {"learning_rate": 0.0},
    }
    train(tables, tmp_path)
    again = train(tables | {"run": tables["run"] | {"steps": 512}}, tmp_path, resume=True)
    np.testing.assert_allclose(
        outputs_in_onnxruntime(again.model), outputs_in_onnxruntime(trained), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ippo", "mappo"])
def test_teams_remember(name, tmp_path):
    env = {"name": "pettingzoo", "id": "mpe2:mpe/simple_speaker_listener-v4", "count": 2}
    train(
        {"run": {"steps": 192}, "env": env, "algorithm": PPO | {"name": name, "learning_rate": 0.0}}, tmp_path
    )
    *_, last = read_progress(tmp_path / "progress.csv")
    assert max(float(value) for key, value in last.items() if "approx_kl" in key) < 1e-10
    assert evaluate(tmp_path, 2).mean_return < 0


def test_an_off_policy_algorithm_suggests_stacking(tmp_path):
    with pytest.raises(ConfigError, match="FrameStackObservation"):
        train(
            {"run": {"steps": 9}, "env": RECALL, "algorithm": {"name": "dqn", "network": NETWORK}}, tmp_path
        )


class Exported(torch.nn.Module):
    def __init__(self, joined):
        super().__init__()
        self.lstm, self.last, self.joined = torch.nn.LSTM(2, 5), torch.nn.Linear(5, 3), joined

    def forward(self, observation, *state):
        parts = state[0].transpose(0, 1).chunk(2, 2) if self.joined else state
        output, (h, c) = self.lstm(observation[None], tuple(part.contiguous() for part in parts))
        return self.last(output[0]), *([torch.cat([h, c], 2).transpose(0, 1)] if self.joined else [h, c])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (["obs_0", "recurrent_in"], ["continuous_actions", "recurrent_out"]),
        (["obs", "h", "c"], ["action", "hn", "cn"]),
        (["input", "h_in", "c_in"], ["output", "h_out", "c_out"]),
    ],
)
def test_other_tools_recurrent_exports_act_as_they_do_there(inputs, outputs, tmp_path):
    torch.manual_seed(0)
    network, path = Exported(joined := len(inputs) == 2), tmp_path / "policy.onnx"
    state = [torch.zeros(1, 1, 10)] if joined else [torch.zeros(1, 1, 5), torch.zeros(1, 1, 5)]
    torch.onnx.export(
        network, (torch.zeros(1, 2), *state), path, input_names=inputs, output_names=outputs, dynamo=False
    )
    model, carry = load_model(path), None
    with Agent(model=path, action_space=gym.Box(-9, 9, (3,))) as agent:
        actor = agent.new_actor()
        for observation in SEEN:
            expected, *state = network(torch.from_numpy(observation)[None], *state)
            action, carry = model.step(observation, carry)
            np.testing.assert_allclose(
                [action, actor.request_action(observation).value], [expected[0].detach()] * 2, atol=1e-5
            )


@pytest.mark.slow
def test_correlated_noise_keeps_its_spread_and_needs_version_2(tmp_path):
    algorithm = {"name": "ppo", "noise_correlation": 0.9, "log_std_init": -2}
    bundle = train(
        {"run": {"steps": 1}, "env": {"id": "Pendulum-v1"}, "algorithm": algorithm}, tmp_path
    ).model
    assert json.loads((bundle / "metadata.json").read_text())["relayrl"]["format_version"] == 2
    with Agent(model=bundle) as agent:
        actor = agent.new_actor(deterministic=False)
        drawn = np.array([actor.request_action(np.zeros(3, np.float32)).value[0] for _ in range(5000)])
    assert np.corrcoef(drawn[1:], drawn[:-1])[0, 1] == pytest.approx(0.9, abs=0.02)
    assert drawn.std() == pytest.approx(2 * np.exp(-2), rel=0.1)
