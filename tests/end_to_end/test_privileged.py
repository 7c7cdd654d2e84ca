import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym

from relayrl_core import (
    Agent,
    ConfigError,
    InputError,
    ModelError,
    evaluate,
    load_model,
    read_progress,
    train,
)
from tests.processes import relayrl
from tests.robots import WITH_WIND, Drift

NETWORK = {"hidden": [16], "privileged": ["wind"]}
PPO = {"name": "ppo", "n_steps": 32, "learning_rate": 0.01, "network": NETWORK}
OFF_POLICY = {"learning_starts": 64, "batch_size": 32, "learning_rate": 0.01, "normalize_rewards": False}
LOTTERY = {"id": "tests.robots:Lottery", "count": 4}
PLACE = {"place": np.float32([0.5])}


def tables(algorithm=PPO, steps=1024, env=LOTTERY, run=None, **network):
    algorithm = algorithm | {"network": algorithm.get("network", NETWORK) | network}
    return {"run": {"steps": steps, **(run or {})}, "env": env, "algorithm": algorithm}


def last_figure(folder, name):
    return [float(row[name]) for row in read_progress(folder / "progress.csv") if row.get(name)][-1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    train(tables(), folder := tmp_path_factory.mktemp("run"))
    return folder


def test_ppos_critic_sees_both_keys_and_its_model_takes_one(trained):
    assert last_figure(trained, "explained_variance") > 0.9  # Either key alone explains half.
    model = load_model(trained)
    inputs = onnxruntime.InferenceSession(model.data).get_inputs()
    assert [each.name for each in inputs] == ["input.place"]
    assert model.act(PLACE) == model.act(PLACE | {"wind": np.float32([1])})
    assert evaluate(trained, 4).episodes == 4


@pytest.mark.slow
@pytest.mark.parametrize("network", [{"memory": "gru", "memory_size": 8}, {"autograd": True}])
def test_with_memory_and_on_the_torch_engine(network, tmp_path):
    train(tables(**network), tmp_path)
    assert last_figure(tmp_path, "explained_variance") > 0.9
    assert load_model(tmp_path).step(PLACE)[0].shape == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_off_policy_critics_see_both_keys_and_the_run_resumes(name, tmp_path):
    train(tables(OFF_POLICY | {"name": name}, 200), tmp_path)
    train(tables(OFF_POLICY | {"name": name}, 400), tmp_path, resume=True)
    assert last_figure(tmp_path, "critic_loss") < 0.08  # The wind's variance is 1/3.
    assert load_model(tmp_path).act(PLACE).shape == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ippo", "mappo"])
def test_in_a_team_only_some_agents_need_the_key(name, tmp_path):
    env = {"name": "pettingzoo", "id": "tests.robots:TeamLottery", "count": 4}
    env |= {"state": "environment"} if name == "mappo" else {}
    train(tables(PPO | {"name": name}, env=env), tmp_path / "run")
    assert last_figure(tmp_path / "run", "explained_variance") > 0.9
    assert evaluate(tmp_path / "run", 2).episodes == 2
    with pytest.raises(ConfigError, match=r'"gust".*keys: place, wind'):
        train(tables(PPO | {"name": name}, env=env, privileged=["gust"]), tmp_path / "other")


def test_a_source_file_and_an_agent_that_only_acts_do_without_it(trained, tmp_path):
    relayrl("convert", trained, tmp_path / "policy.h")
    assert "POLICY_INPUT_SIZE = 1," in (text := (tmp_path / "policy.h").read_text())
    assert "wind" not in text
    for space in (None, WITH_WIND, gym.Dict(place=WITH_WIND["place"])):
        with Agent(model=trained, observation_space=space) as agent:
            assert agent.new_actor().request_action(PLACE).value == load_model(trained).act(PLACE)
    with pytest.raises(ModelError, match="The model is for observations"):
        Agent(model=trained, observation_space=gym.Dict(wind=WITH_WIND["wind"]))


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (LOTTERY, ["gust"], r'privileged names "gust".*keys: place, wind'),
        (LOTTERY, ["wind", "place"], "the policy would see nothing"),
        ({"id": "CartPole-v1"}, ["wind"], "not a Dict"),
    ],
)
def test_wrong_keys_are_refused_before_the_run_starts(env, keys, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train(tables(env=env, privileged=keys), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", [".", "model/model.onnx"])
def test_a_run_starts_from_it_only_with_the_same_keys(trained, source, tmp_path):
    start, still = {"start_from": str(trained / source)}, {"learning_rate": 0.0, "critic_warmup_steps": 999}
    again = train(tables(PPO | still, 128, run=start), tmp_path / "same")
    assert load_model(again.model).act(PLACE) == pytest.approx(load_model(trained).act(PLACE), abs=0.02)
    with pytest.raises(ConfigError, match=r"algorithm\.network\.privileged"):
        train(tables(run=start, privileged=[]), tmp_path / "other")


@pytest.mark.slow
def test_a_robot_that_lacks_the_key_learns_on_from_the_policy_alone(trained, tmp_path, caplog):
    sensors = {"name": "gymnasium.wrappers:FilterObservation", "kwargs": {"filter_keys": ["place"]}}
    env, still = LOTTERY | {"wrappers": [sensors]}, {"learning_rate": 0.0, "critic_warmup_steps": 999}
    again = train(tables(PPO | still, 128, env, {"start_from": str(trained)}, privileged=[]), tmp_path)
    assert load_model(again.model).act(PLACE) == pytest.approx(load_model(trained).act(PLACE), abs=1e-6)
    assert "only its policy is taken" in caplog.text


@pytest.mark.slow
def test_collectors_send_the_key(tmp_path):
    train(tables() | {"collectors": {"count": 1}}, tmp_path)
    assert last_figure(tmp_path, "explained_variance") > 0.8


@pytest.mark.slow
def test_a_learning_agent_records_the_key_and_keeps_its_waiting_steps_through_a_restart(tmp_path):
    config = {"run": {"out": str(tmp_path)}, "algorithm": PPO | {"n_steps": 40}, "agent": {"learn": True}}
    env = Drift()
    for episodes in (2, 3):  # Neither makes a rollout alone.
        with Agent(config, observation_space=WITH_WIND, action_space=env.action_space) as agent:
            actor = agent.new_actor()
            with pytest.raises(InputError, match=r"observation\.wind is missing"):
                actor.request_action(PLACE)
            for episode in range(episodes):
                seen, _ = env.reset(seed=episode)
                for _ in range(env.length):
                    seen, reward, *_ = env.step(0 * actor.request_action(seen).value - env.wind)
                actor.flag_last_action(reward, True, seen)
    assert last_figure(tmp_path, "updates") == 1
    assert load_model(tmp_path).act(PLACE).shape == (1,)
