import base64
import collections
import contextlib
import json
import os
import pickle
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces as gym
from hypothesis import given, strategies as st
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from relayrl_core import InputError, load_model, main, train
from relayrl_format_sb3.formats import SavedModels
from relayrl_format_sb3.inert import describe, to_array

VECTOR, IMAGE = gym.Box(-3, 3, (5,)), gym.Box(0, 255, (36, 40, 3), np.uint8)
MIXED = gym.Dict(
    collections.OrderedDict(
        z=VECTOR, image=IMAGE, kind=gym.Discrete(4), bits=gym.MultiBinary(2), pair=gym.MultiDiscrete([2, 3])
    )
)
BOX, CHOICE = gym.Box(np.float32([0, -2]), np.float32([4, 1])), gym.Discrete(4)
ACTIONS = {"PPO": BOX, "A2C": CHOICE, "DQN": CHOICE, "SAC": BOX, "TD3": BOX}
POLICIES = {"MlpPolicy": VECTOR, "CnnPolicy": IMAGE, "MultiInputPolicy": MIXED}


class Noise(gymnasium.Env):
    def __init__(self, observation=VECTOR, action=CHOICE):
        self.observation_space, self.action_space = observation, action

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def make(name, policy, env, **options):
    options |= {} if name in ("PPO", "A2C") else {"buffer_size": 10}
    model = getattr(sb3, name)(policy, env, seed=0, device="cpu", **options)
    for weight in model.policy.parameters():  # An untrained policy nearly always chooses the same.
        torch.nn.init.normal_(weight, std=(2 / weight[0].numel()) ** 0.5 if weight.ndim > 1 else 0.01)
        if weight.ndim > 1:
            weight.data -= weight.data.flatten(1).mean(1).reshape(-1, *[1] * (weight.ndim - 1))
    return model


def convert(model, folder, **options):
    folder.mkdir(exist_ok=True)
    model.save(folder / "model.zip")
    notes = SavedModels().convert(folder / "model.zip", folder / "bundle", **options)
    return load_model(folder / "bundle"), "\n".join(notes)


def assert_same(ours, theirs, space, count=1000, prepare=lambda observation: observation):
    space.seed(0)
    observations = [space.sample() for _ in range(count)]
    seen = [prepare(each) for each in observations]
    rows = (
        {k: np.stack([o[k] for o in seen]) for k in space} if isinstance(space, gym.Dict) else np.stack(seen)
    )
    expected = theirs.predict(rows, deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose([ours.act(each) for each in observations], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", ACTIONS)
def test_a_converted_model_acts_as_it_did(name, policy, tmp_path):
    theirs = make(name, policy, Noise(POLICIES[policy], ACTIONS[name]))
    assert_same(convert(theirs, tmp_path)[0], theirs, POLICIES[policy])


@pytest.mark.parametrize(
    ("name", "observation", "action", "options"),
    [
        ("PPO", gym.Discrete(9), gym.MultiDiscrete([2, 3]), {}),
        ("PPO", gym.Box(0, 255, (6,), np.uint8), gym.MultiBinary(3), {}),
        (
            "PPO",
            gym.Box(-1, 1, (2, 3), np.float64),
            BOX,
            {"use_sde": True, "policy_kwargs": {"squash_output": True}},
        ),
        ("PPO", gym.Box(0, 255, (8, 8, 3), np.uint8), BOX, {"policy_kwargs": {"net_arch": []}}),
        (
            "PPO",
            VECTOR,
            CHOICE,
            {"policy_kwargs": {"activation_fn": torch.nn.GELU, "share_features_extractor": False}},
        ),
        ("SAC", VECTOR, BOX, {"use_sde": True, "policy_kwargs": {"activation_fn": torch.nn.LeakyReLU}}),
        ("DDPG", VECTOR, BOX, {}),
    ],
)
def test_other_spaces_and_options(name, observation, action, options, tmp_path):
    theirs = make(name, "MlpPolicy", Noise(observation, action), **options)
    assert_same(convert(theirs, tmp_path)[0], theirs, observation, 100)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("old").glob("*.zip")), ids=lambda path: path.stem
)
def test_models_of_old_versions(path, tmp_path):
    SavedModels().convert(path, tmp_path / "bundle")
    model, recorded = load_model(tmp_path / "bundle"), np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(
        [model.act(each) for each in recorded["observations"]], recorded["actions"], atol=1e-4
    )


def test_the_environment_settles_where_the_channels_are(tmp_path):
    first = gym.Box(0, 255, (3, 36, 36), np.uint8)
    gymnasium.register("ChannelsFirst-v0", lambda: Noise(first, BOX))
    theirs = make("PPO", "CnnPolicy", Noise(first, BOX))
    assert_same(convert(theirs, tmp_path, env="ChannelsFirst-v0")[0], theirs, first, 20)


@pytest.mark.parametrize("suffix", ["json", "pkl"])
@pytest.mark.parametrize("space", [VECTOR, gym.Dict(a=VECTOR, b=gym.Discrete(3))])
def test_the_normaliser_goes_into_the_bundle(space, suffix, tmp_path):
    keyed, file = isinstance(space, gym.Dict), tmp_path / f"statistics.{suffix}"
    env = VecNormalize(
        DummyVecEnv([lambda: Noise(space, BOX)]), clip_obs=1.2, norm_obs_keys=["a"] if keyed else None
    )
    theirs = make("A2C", "MultiInputPolicy" if keyed else "MlpPolicy", env).learn(10)
    moments = env.obs_rms["a"] if keyed else env.obs_rms
    fields = {"mean": moments.mean.tolist(), "var": moments.var.tolist()}
    if suffix == "pkl":
        env.save(file)
    else:
        file.write_text(json.dumps(({"a": fields} if keyed else fields) | {"clip_obs": 1.2}), "utf-8-sig")
    with pytest.raises(InputError, match="--normalize"):
        convert(theirs, tmp_path / "plain")
    assert_same(convert(theirs, tmp_path, normalize=file)[0], theirs, space, 100, env.normalize_obs)

    file.with_suffix(".json").write_text('{"mean": [0], "var": [1]}')
    with pytest.raises(InputError, match=r"shape \(1,\)"):
        convert(theirs, tmp_path / "wrong", normalize=file.with_suffix(".json"))


def normalized(name, space=VECTOR, callback=None, **options):
    space.seed(0)
    env = VecNormalize(DummyVecEnv([lambda: Noise(space, BOX)]), **options)
    return make(name, "MlpPolicy", env, policy_kwargs={"net_arch": [8]}).learn(10, callback), env


@pytest.mark.parametrize("place", ["vecnormalize.pkl", "stats.pkl", "Task-v0/vecnormalize.pkl"])
@pytest.mark.parametrize(("name", "norm_obs"), [("A2C", True), ("SAC", True), ("A2C", False)])
def test_statistics_that_were_saved_with_a_model_are_found(name, norm_obs, place, tmp_path):
    theirs, env = normalized(name, norm_obs=norm_obs)
    (file := tmp_path / "Task-v0_1" / place).parent.mkdir(parents=True)
    env.save(file)
    assert_same(convert(theirs, tmp_path / "Task-v0_1")[0], theirs, VECTOR, 30, env.normalize_obs)


def test_a_checkpoint_gets_the_statistics_of_its_own_step(tmp_path):
    normalized("TD3", callback=CheckpointCallback(3, tmp_path, save_vecnormalize=True))
    SavedModels().convert(file := tmp_path / "rl_model_6_steps.zip", tmp_path / "bundle")
    env = VecNormalize.load(tmp_path / "rl_model_vecnormalize_6_steps.pkl", DummyVecEnv([Noise]))
    assert_same(load_model(tmp_path / "bundle"), sb3.TD3.load(file), VECTOR, 30, env.normalize_obs)


def test_statistics_of_another_moment_are_used_only_when_given(tmp_path):
    theirs, env = normalized("SAC")
    env.reset()
    env.save(file := tmp_path / "vecnormalize.pkl")
    with pytest.raises(InputError, match=r"vecnormalize\.pkl cannot be shown.*--normalize"):
        convert(theirs, tmp_path)
    assert_same(convert(theirs, tmp_path, normalize=file)[0], theirs, VECTOR, 30, env.normalize_obs)


def test_a_model_that_shows_it_had_statistics_is_refused_without_them(tmp_path):
    with pytest.raises(InputError, match="trained under VecNormalize"):
        convert(normalized("SAC", gym.Box(10, 20, (3,)))[0], tmp_path)
    (settings := tmp_path / "zoo/model/config.yml").parent.mkdir(parents=True)
    settings.write_text("- - - n_timesteps\n    - 10\n  - - normalize\n    - true\n")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        convert(normalized("SAC")[0], tmp_path / "zoo")
    theirs, _ = normalized("A2C", norm_obs=False)
    with pytest.raises(InputError, match="--normalize none"):
        convert(theirs, tmp_path)
    assert main(["convert", str(tmp_path / "model.zip"), str(tmp_path / "out"), "--normalize", "none"]) == 0
    assert_same(load_model(tmp_path / "out"), theirs, VECTOR, 30)


@pytest.mark.parametrize("name", ["A2C", "SAC"])
def test_a_model_that_trained_without_statistics_needs_none(name, tmp_path):
    theirs = make(name, "MlpPolicy", Noise(VECTOR, BOX), policy_kwargs={"net_arch": [8]}).learn(10)
    assert_same(convert(theirs, tmp_path)[0], theirs, VECTOR, 30)


@pytest.mark.parametrize("name", ["ars.policies\nARSPolicy", "crossq.policies\nCrossQPolicy", "new\nPolicy"])
def test_a_policy_class_that_is_not_read_is_refused_though_its_weights_fit(name, tmp_path):
    make("PPO", "MlpPolicy", Noise()).save(tmp_path / "ppo.zip")
    with zipfile.ZipFile(tmp_path / "ppo.zip") as ppo, zipfile.ZipFile(tmp_path / "other.zip", "w") as other:
        named = {":serialized:": base64.b64encode(f"csb3_contrib.{name}\n.".encode()).decode()}
        other.writestr("data", json.dumps(json.loads(ppo.read("data")) | {"policy_class": named}))
        other.writestr("policy.pth", ppo.read("policy.pth"))
    with pytest.raises(InputError, match=rf"policy class .*{name.split()[1]}.*ONNX"):
        SavedModels().convert(tmp_path / "other.zip", tmp_path / "bundle")


def test_a_policy_that_ignores_the_mask_in_its_observation_is_refused(tmp_path):
    space = gym.Dict(observation=VECTOR, action_mask=gym.MultiBinary(4))
    with pytest.raises(InputError, match="action_mask"):
        convert(make("PPO", "MultiInputPolicy", Noise(space)), tmp_path)


def test_part_of_a_zip_is_called_cut_short(tmp_path, capsys):
    make("PPO", "MlpPolicy", Noise()).save(file := tmp_path / "model.zip")
    whole = file.read_bytes()
    for length in (0, 20, *range(100, len(whole), len(whole) // 8), len(whole) - 1):
        file.write_bytes(whole[:length])
        assert main(["convert", str(file), str(tmp_path / "bundle")]) == 2
        assert "model.zip: it is cut short" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC", "TD3"])
def test_a_run_starts_from_a_converted_model(name, tmp_path):
    env = "CartPole-v1" if name == "DQN" else "Pendulum-v1"
    theirs = make(name, "MlpPolicy", env, policy_kwargs={"net_arch": [8]})
    assert "hidden = [8]" in convert(theirs, tmp_path)[1]
    algorithm = {"name": name.lower(), "network": {"hidden": [8]}, "learning_rate": 0.0}
    config = {
        "run": {"steps": 20, "start_from": str(tmp_path / "bundle")},
        "env": {"id": env},
        "algorithm": algorithm,
    }
    assert_same(load_model(train(config, tmp_path / "run").model), theirs, theirs.observation_space, 50)


def test_the_commands(tmp_path, capsys):
    make("PPO", "MlpPolicy", "CartPole-v1").save(path := str(tmp_path / "model.zip"))
    out = str(tmp_path / "out")
    for arguments, status, words in [
        (["inspect", path], 0, "Discrete(2)"),
        (["convert", path, out, "--algorithm", "ppo"], 2, "--algorithm"),
        (["convert", path, out], 0, "no critic"),
        (["eval", out, "--env", "CartPole-v1"], 0, "Mean return"),
    ]:
        assert main(arguments) == status
        assert words in "".join(capsys.readouterr())


def test_an_extractor_of_the_users_is_refused(tmp_path):
    class Doubled(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 5)

        def forward(self, observations):
            return 2 * observations

    with pytest.raises(InputError, match="features extractor of its own"):
        convert(
            make("PPO", "MlpPolicy", Noise(), policy_kwargs={"features_extractor_class": Doubled}), tmp_path
        )


@pytest.mark.parametrize("part", ["observation_space", "policy_class", "policy_kwargs", "policy.pth"])
def test_nothing_in_the_file_is_run(part, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    make("PPO", "MlpPolicy", Noise()).save(tmp_path / "clean.zip")
    with (
        zipfile.ZipFile(tmp_path / "clean.zip") as clean,
        zipfile.ZipFile(tmp_path / "model.zip", "w") as changed,
    ):
        trap = pickle.dumps(Trap(), 2)
        data = json.loads(clean.read("data")) | {part: {":serialized:": base64.b64encode(trap).decode()}}
        changed.writestr("data", json.dumps(data))
        changed.writestr("policy.pth", trap if part == "policy.pth" else clean.read("policy.pth"))
    with pytest.raises(InputError, match=r"model\.zip"):
        SavedModels().convert(tmp_path / "model.zip", tmp_path / "bundle")
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_are_read_in_any_order(protocol):
    whole = np.arange(24.0).reshape(2, 3, 4)
    for array in (whole, whole.T, whole.transpose(1, 0, 2), whole[:, ::2], whole.astype(">i2"), np.int64(7)):
        np.testing.assert_array_equal(to_array(describe(pickle.dumps(array, protocol))), array, strict=False)


@given(st.integers(0, 500), st.binary(max_size=4))
def test_a_damaged_pickle_is_a_value_error(place, noise):
    data = pickle.dumps(MIXED["pair"], 4)
    with contextlib.suppress(ValueError):
        describe(data[:place] + noise + data[place + 1 :])
