import contextlib
import inspect
import tomllib

import attrs
import gymnasium
import pytest
from hypothesis import given, strategies as st

from relayrl_core import InputError, check, train
from relayrl_format_sb3.formats import ZooSettings
from relayrl_format_sb3.zoo_file import Code, literal
from tests.processes import relayrl_json
from tests.release.stored import offer

PPO = """
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: CnnPolicy
  n_envs: 2
  n_steps: 16
  n_timesteps: !!float 1e7
Pendulum-v1: &usual
  n_envs: 4
  n_timesteps: 1e5
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  n_steps: 16
  learning_rate: lin_1e-3
  clip_range: 0.2
  use_sde: True
  sde_sample_freq: 4
  policy_kwargs: "dict(log_std_init=-2,
                       ortho_init=False, activation_fn=nn.ReLU,
                       net_arch=dict(pi=[8] * 2, vf=[16]))"
MountainCarContinuous-v0:
  <<: *usual
  frame_stack: 2
  callback: my.Callback
  env_wrapper:
    - sb3_contrib.common.wrappers.TimeFeatureWrapper
    - gymnasium.wrappers.TimeLimit: {max_episode_steps: 9}
    - os.system: {command: ls}
"""


def convert(folder, text, name="ppo", encoding="utf-8", **options):
    (source := folder / f"{name}.yml").write_text(text, encoding)
    notes = ZooSettings().convert(source, folder / "out.toml", **options)
    return tomllib.loads((folder / "out.toml").read_text()), "\n".join(notes)


def trains(tables, folder):
    small = (
        {}
        if tables["algorithm"]["name"] == "ppo"
        else {"buffer_size": 200, "learning_starts": 60, "batch_size": 4}
    )
    return (
        train(tables | {"run": {"steps": 64}, "algorithm": tables["algorithm"] | small}, folder / "run").steps
        >= 64
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_entry_is_carried_over(encoding, tmp_path):
    tables, notes = convert(tmp_path, PPO, encoding=encoding, env="Pendulum-v1")
    assert tables == {
        "run": {"steps": 100_000},
        "env": {"id": "Pendulum-v1", "count": 4},
        "algorithm": {
            "name": "ppo",
            "n_steps": 16,
            "learning_rate": {"start": 1e-3, "end": 0},
            "clip_range": 0.2,
            "batch_size": 64,
            "gamma": 0.99,
            "gae_lambda": 0.95,
            "ent_coef": 0.0,
            "normalize_observations": True,
            "normalize_rewards": False,
            "noise_correlation": 0.75,
            "network": {"hidden": [8, 8], "value_hidden": [16], "activation": "relu", "ortho_init": False},
        },
    }
    assert "gSDE" in notes
    assert "log_std_init is not carried" in notes


def test_anchors_wrappers_and_what_is_left(tmp_path):
    tables, notes = convert(tmp_path, PPO, env="MountainCarContinuous-v0")
    names = [each["name"].partition(":")[2] for each in tables["env"]["wrappers"]]
    assert names == ["TimeAwareObservation", "TimeLimit", "FrameStackObservation"]
    assert all(f"{name} is not carried" in notes for name in ("callback", "os.system"))
    assert trains(tables, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "copies"), [("ppo", 2), ("dqn", 1)])
def test_the_atari_entry_trains(name, copies, tmp_path):
    tables, _ = convert(
        tmp_path, PPO.replace("n_envs: 2", f"n_envs: {copies}"), name, env="PongNoFrameskip-v4"
    )
    assert tables["algorithm"]["clip_rewards"]
    assert tables["algorithm"]["network"].items() >= {"cnn": "nature", "hidden": []}.items()
    assert trains(tables, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a2c", "ppo_lstm", "dqn", "qrdqn", "sac", "tqc", "td3", "ddpg"])
def test_every_algorithm_trains(name, tmp_path):
    env = "CartPole-v1" if "dqn" in name else "Pendulum-v1"
    text = f"{env}:\n n_timesteps: 5\n train_freq: [1, episode]\n noise_type: ornstein-uhlenbeck\n noise_std: 0.5\n"
    tables, notes = convert(tmp_path, text + " policy_kwargs: dict(net_arch=[8])", "mine", algorithm=name)
    assert "train_freq" in notes
    assert "noise_type" in notes
    assert trains(tables, tmp_path)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "td3"])
def test_what_an_entry_leaves_out_has_the_default_of_stable_baselines3(name, tmp_path):
    env = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    ours = check(convert(tmp_path, f"{env}: {{n_timesteps: 5}}", name)[0])["algorithm"]
    signature = inspect.signature(getattr(pytest.importorskip("stable_baselines3"), name.upper()))
    theirs = {key: each.default for key, each in signature.parameters.items()}
    fields = attrs.fields_dict(offer("algorithm", name, False).config)
    shared = theirs.keys() & fields.keys()
    assert len(shared) > 10
    assert {key: ours.get(key) for key in shared} == {key: theirs[key] for key in shared}
    assert not (ours["normalize_observations"] or ours["normalize_rewards"] or ours["network"]["layer_norm"])


def test_qrdqn_keeps_its_optimiser(tmp_path):
    algorithm = convert(tmp_path, "CartPole-v1: {n_timesteps: 5, batch_size: 50}", "qrdqn")[0]["algorithm"]
    assert (algorithm["adam_eps"], algorithm["max_grad_norm"]) == (pytest.approx(2e-4), 1e30)


def test_wrappers_are_kept_under_their_modules_and_their_old_names(tmp_path):
    text = """
    Pendulum-v1:
      n_timesteps: 5
      n_steps: 64
      env_wrapper:
        - gymnasium.wrappers.common.TimeLimit: {max_episode_steps: 9}
        - gym.wrappers.frame_stack.FrameStack: {num_stack: 3}
    """
    tables, _ = convert(tmp_path, text)
    assert tables["env"]["wrappers"] == [
        {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 9}},
        {"name": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}},
    ]
    assert trains(tables, tmp_path)


def test_hindsight_trains_with_the_time_feature(tmp_path):
    text = """
    Bits-v0:
      n_timesteps: 5
      policy: MultiInputPolicy
      env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper
      replay_buffer_class: HerReplayBuffer
    """
    tables, notes = convert(tmp_path, text, "dqn")
    assert "cannot be made here yet" in notes
    gymnasium.register("Bits-v0", "stable_baselines3.common.envs:BitFlippingEnv", max_episode_steps=8)
    assert trains(tables, tmp_path)


def test_the_atari_entry_ends_episodes_at_lives_but_plays_whole_games(tmp_path):
    kwargs = convert(tmp_path, PPO, env="BreakoutNoFrameskip-v4")[0]["env"]["kwargs"]
    assert (kwargs["life_loss_info"], kwargs.get("episodic_life")) == (True, None)
    (tmp_path / "out.toml").unlink()
    text = PPO.replace("AtariWrapper", "AtariWrapper: {terminal_on_life_loss: false, clip_reward: false}")
    tables, _ = convert(tmp_path, text, env="BreakoutNoFrameskip-v4")
    assert (tables["env"]["kwargs"]["life_loss_info"], tables["algorithm"]["clip_rewards"]) == (False, False)


@pytest.mark.slow
def test_the_command(tmp_path):
    (source := tmp_path / "ppo.yml").write_text(PPO)
    assert relayrl_json("convert", source, tmp_path / "a.toml", "--env", "Pendulum-v1")["notes"]
    assert relayrl_json("check", tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PPO, "several entries.*Pendulum-v1"),
        ("", "no entry"),
        ("a: !!python/object/apply:os.getpid []", "not plain YAML"),
        ("a: {n_timesteps: 5, policy: mlppolicy}", "must be MlpPolicy"),
        ("a: {n_timesteps: 5, gamma: 2}", "could not train.*gamma"),
        ("a: {n_timesteps: 5, env_wrapper: gym.wrappers.Gone}", "Gone, which.*does not have"),
        ("a: {n_steps: 5}", "n_timesteps is missing"),
        ("a: {n_timesteps: 5, gamma: high}", "gamma is 'high'"),
        ("a: {n_timesteps: 5, policy_kwargs: 'exit(1)'}", "policy_kwargs is"),
        ("a: &a {n_timesteps: 5, env_kwargs: *a}", "more than 10,000 values"),
    ],
)
def test_a_wrong_file_is_refused(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        convert(tmp_path, text)
    assert not (tmp_path / "out.toml").exists()


def test_expressions_are_read_and_never_run():
    assert literal("dict(a=-2, b=[3] * 2, c=1 / 4, d=exit(1))") == {
        "a": -2,
        "b": [3, 3],
        "c": 0.25,
        "d": "exit(1)",
    }
    assert all(isinstance(literal(text), Code) for text in ("9**9**9", "[1] * 10_000_000_000", "'a' * 99"))


VALUES = st.recursive(
    st.sampled_from(["1", "-1", ".inf", "true", "null", "lin_x", "a.b", "'dict(net_arch=[1, dict(pi=3)])'"]),
    lambda inner: st.builds("[{}]".format, inner) | st.builds("{{net_arch: {}}}".format, inner),
    max_leaves=3,
)
KEYS = "n_envs normalize env_wrapper policy_kwargs train_freq learning_rate env_kwargs frame_stack monitor_kwargs"


@given(st.sampled_from(KEYS.split()), VALUES)
def test_any_value_converts_or_is_refused(tmp_path_factory, key, value):
    with contextlib.suppress(InputError):
        assert convert(tmp_path_factory.mktemp("zoo"), f"a:\n n_timesteps: 5\n {key}: {value}", "sac")[0][
            "run"
        ]
