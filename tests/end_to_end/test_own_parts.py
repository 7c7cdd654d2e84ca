import numpy as np
import pytest

from relayrl_core import ConfigError, Import, evaluate, load_model, train
from tests.end_to_end.test_spaces import Signpost
from tests.processes import relayrl, relayrl_json, write_config
from tests.tasks import small_run

WORLD = """
import gymnasium
import numpy as np

class Sign(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, self.prize * float(action == (self.seen[0] > 0)), True, False, {}

class Times(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor
"""
NETWORKS = """
from torch import nn

class Wide(nn.Sequential):
    def __init__(self, space, width):
        super().__init__(nn.Linear(space.shape[0], width), nn.GELU())

class Branching(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, x):
        return x if x.sum() > 0 else -x
"""
REGISTER = "\ngymnasium.register('Sign-v0', '{}:Sign')\n"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "pack").mkdir(parents=True)
    (folder / "world.py").write_text(WORLD + REGISTER.format("world"))
    (folder / "networks.py").write_text(NETWORKS)
    (folder / "pack" / "inner.py").write_text(WORLD)
    (folder / "pack" / "outer.py").write_text("from .inner import Sign, Times\n")
    (folder / "pack" / "__init__.py").write_text("import gymnasium" + REGISTER.format("pack.outer"))
    return folder


def configure(project, env, steps=1024, **network):
    algorithm = {"learning_rate": 0.01, "network": {"hidden": [8], **network}}
    return write_config(
        project / "run.toml", small_run(steps, env=env, algorithm=algorithm, run={"out": "out"})
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "module"),
    [("world.py:Sign", "world.py"), ("world:Sign-v0", "world"), ("pack:Sign-v0", "pack.outer")],
)
def test_an_environment_beside_the_config_works_from_any_directory(name, module, project, tmp_path):
    wrappers = [
        {"name": f"{module}:Times", "kwargs": {"factor": 3}},
        {"name": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 5}},
        {"name": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}},
    ]
    configure(project, {"id": name, "kwargs": {"prize": 2}, "wrappers": wrappers})
    assert "Overriding" not in relayrl("train", "project/run.toml", cwd=tmp_path).stderr
    more = ["--resume", "--set", "run.steps=2048"]
    assert relayrl_json("train", "config.toml", *more, cwd=project / "out")["steps"] >= 2048
    assert relayrl_json("eval", project / "out" / "model", cwd=tmp_path)["mean_return"] == 5


def test_files_of_one_name_are_not_confused(tmp_path):
    for folder, stem in [("a", "twin"), ("b", "twin"), ("c", "json"), ("d", "odd-name")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{stem}.py").write_text(f"WHERE = '{folder}'")
        assert Import.parse(f"{stem}.py:WHERE", tmp_path / folder).load() == folder


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": "absent.py:Sign"}, r"absent\.py.*no such file"),
        ({"id": "pack/inner.py:Sing"}, 'neither defines nor registers "Sing"'),
        ({"id": "pack/inner.py:Sign", "kwargs": {"price": 1}}, "price"),
        ({"wrappers": [{"name": "gymnasium.wrappers:Absent"}]}, 'nothing called "Absent"'),
    ],
)
def test_a_faulty_environment_or_wrapper_is_named(env, message, project):
    with pytest.raises(ConfigError, match=message):
        train(configure(project, env))


@pytest.mark.slow
def test_an_encoder_beside_the_config_learns_resumes_and_is_checked_on_resuming(project, tmp_path):
    env, encoder = {"id": "networks_world.py:Sign"}, "networks.py:Wide"
    (project / "networks_world.py").write_text(WORLD)
    config = configure(project, env, encoder=encoder, encoder_kwargs={"width": 5})
    assert "torch" not in relayrl("train", config, cwd=tmp_path).stderr
    assert evaluate(project / "out" / "model").mean_return == 1

    reports = []
    config = configure(project, env, 1400, encoder=encoder, encoder_kwargs={"width": 5})
    train(config, resume=True, on_progress=reports.append)
    assert reports[0].steps > 1024
    assert reports[0].mean_return > 0.9
    with pytest.raises(ConfigError, match=r"encoder_kwargs is \{\"width\": 6\}"):
        train(configure(project, env, 2000, encoder=encoder, encoder_kwargs={"width": 6}), resume=True)


@pytest.mark.slow
def test_an_encoder_that_cannot_be_exported_fails_before_the_run_begins(project):
    with pytest.raises(ConfigError, match="cannot be exported"):
        train(configure(project, {}, encoder="networks:Branching"))
    assert not (project / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["first", "first/model"])
def test_a_run_with_images_starts_from_a_run_or_a_bundle(source, tmp_path):
    first = train(small_run(128), tmp_path / "first", env=Signpost).model
    run = {"start_from": tmp_path / source, "seed": 1}
    second = train(
        small_run(128, run=run, algorithm={"learning_rate": 0.0}), tmp_path / "second", env=Signpost
    )
    seen = [Signpost().reset(seed=seed)[0] for seed in range(3)]
    np.testing.assert_array_equal(load_model(second.model).forward(seen), load_model(first).forward(seen))
