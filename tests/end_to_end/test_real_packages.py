"""A short run trains, is evaluated and filmed, and gets the score of a plain loop with the same model and seed."""

import envpool
import gymnasium
import imageio.v2
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper
from mpe2 import simple_spread_v4

from relayrl_core import ConfigError, evaluate, load_model, train
from tests.processes import ROOT, relayrl
from tests.tasks import small_run

pytestmark = pytest.mark.slow


def trained(folder, env, algorithm="ppo"):
    train(small_run(32, env={"count": 2} | env, algorithm={"name": algorithm, "n_epochs": 1}), folder)
    played = evaluate(folder, 1, seed=3, video=folder / "v.mp4")
    with imageio.v2.get_reader(folder / "v.mp4") as video:
        assert video.count_frames() >= played.mean_length and video.get_data(0).std() > 0
    return load_model(folder), played


def test_ales_vector_form(tmp_path, caplog):
    kwargs = {"max_num_frames_per_episode": 1600, "life_loss_info": True, "img_height": 42, "img_width": 42}
    model, played = trained(tmp_path, {"id": "ale_py:ALE/Asterix-v5", "kwargs": kwargs})
    totals = []
    for clips in (True, False):
        env = gymnasium.make_vec(
            "ALE/Asterix-v5", 1, **kwargs | {"reward_clipping": clips, "life_loss_info": clips}
        )
        seen, earned, over = env.reset(seed=3)[0], 0, False
        while not over:
            seen, reward, terminated, truncated, _ = env.step(np.array([model.act(seen[0])]))
            earned, over = earned + reward[0], terminated[0] or truncated[0]
        totals.append(earned)
    assert played.mean_return == totals[0] < totals[1] == played.mean_score


def test_a_run_says_when_the_forms_differ_and_an_old_bundle_finds_its_own(tmp_path, caplog):
    env = {"id": "ale_py:ALE/Pong-v5", "count": 2, "kwargs": {"max_num_frames_per_episode": 200}}
    model = load_model(train(small_run(4, env=env), tmp_path).model)
    assert "another task than its single form" in caplog.text
    del model.metadata.meaning.origin["copies"]
    assert evaluate(model, 1) == evaluate(tmp_path, 1)
    assert "fits only the vector form" in caplog.text


def test_envpool(tmp_path):
    kwargs = {"reward_clip": True, "episodic_life": True, "img_height": 42, "img_width": 42}
    model, played = trained(tmp_path, {"name": "envpool", "id": "Asterix-v5", "kwargs": kwargs})
    env = envpool.make_gymnasium("Asterix-v5", num_envs=1, env_seed=[3], **kwargs)
    (seen, info), lives, score = env.reset(), [0], 0
    while not info["terminated"][0]:
        seen, reward, terminated, _, info = env.step(np.array([model.act(seen[0])]))
        lives[-1], score = lives[-1] + reward[0], score + info["reward"][0]
        lives += [0] * bool(terminated[0])
    assert played.mean_return == lives[0] < score == played.mean_score


def test_minigrid(tmp_path):
    env = {"id": "minigrid:MiniGrid-Empty-Random-5x5-v0"}
    with pytest.raises(ConfigError, match=r'filter_keys = \["direction", "image"\].*ImgObsWrapper'):
        train(small_run(env=env), tmp_path)
    kept = {"name": "gymnasium.wrappers:FilterObservation", "kwargs": {"filter_keys": ["direction", "image"]}}
    train(small_run(4, env=env | {"wrappers": [kept]}), tmp_path / "filtered")
    model, played = trained(
        tmp_path / "run", env | {"wrappers": [{"name": "minigrid.wrappers:ImgObsWrapper"}]}
    )
    plain = ImgObsWrapper(gymnasium.make(env["id"]))
    seen, rewards, ends = plain.reset(seed=3)[0], [], ()
    while not any(ends):
        seen, reward, *ends, _ = plain.step(model.act(seen))
        rewards.append(reward)
    assert (played.mean_return, played.mean_length) == (pytest.approx(sum(rewards)), len(rewards))


def test_pettingzoo(tmp_path):
    model, played = trained(
        tmp_path, {"name": "pettingzoo", "id": "mpe2.simple_spread_v4:parallel_env"}, "mappo"
    )
    env, earned = simple_spread_v4.parallel_env(), 0
    seen = env.reset(seed=3)[0]
    while env.agents:
        seen, rewards, *_ = env.step({agent: model.act(seen[agent]) for agent in env.agents})
        earned += np.mean(list(rewards.values()))
    assert (played.mean_return, played.mean_length) == (pytest.approx(earned, 1e-6), 25)


def test_the_atari_example_plays():
    assert "took 200 steps" in relayrl("check", ROOT / "examples" / "pong.toml", "--step").stdout
