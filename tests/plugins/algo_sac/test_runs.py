import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from relayrl_core import Agent, ConfigError, evaluate, load_model, train
from tests.plugins.algo_sac.stock import Picture, Targets, small_run

EXAMPLES = Path(__file__).parents[3] / "examples"
PENDULUM = {"env": {"id": "Pendulum-v1"}}
ENCODER = """
import torch

class Front(torch.nn.Module):
    def __init__(self, space, width):
        super().__init__()
        self.layer = torch.nn.Linear(space.shape[0], width)

    def forward(self, observations):
        return self.layer(observations).tanh()
"""


@pytest.mark.slow
@pytest.mark.parametrize("prioritized", [False, True])
def test_a_masked_hybrid_task_is_solved(tmp_path, prioritized):
    model = load_model(train(small_run(1500, prioritized=prioritized), out=tmp_path, env=Targets).model)
    with Agent(model=model) as agent:
        actor = agent.new_actor()
        for shown, x in ((0, 0.2), (0, 0.8), (1, 0.3), (1, 0.7)):
            observation, mask = (shown, np.array([x], np.float32)), [1, 1, 0]
            for action in (model.act(observation, mask), actor.request_action(observation, mask).value):
                assert Targets.action_space.contains(action)
                assert action["choice"] == shown + 1
                assert action["levers"][shown].item() == pytest.approx(4 + 4 * x, abs=0.4)


@pytest.mark.slow
def test_a_task_that_needs_an_image_and_a_field_is_solved(tmp_path):
    result = train(small_run(500, batch_size=32, learning_rate=2e-3), out=tmp_path, env=Picture)
    assert evaluate(result.model, episodes=40, env=Picture).mean_return == 1


def test_taxi_trains_with_its_own_masks(tmp_path):
    result = train(small_run(300) | {"env": {"id": "Taxi-v4", "count": 2}}, out=tmp_path)
    assert 0 < result.metrics["choice_entropy"] < np.log(4)


@pytest.mark.slow
def test_a_users_encoder_trains_and_exports(tmp_path):
    (tmp_path / "front.py").write_text(ENCODER)
    network = {"hidden": [8], "encoder": f"{tmp_path}/front.py:Front", "encoder_kwargs": {"width": 5}}
    result = train(small_run(120, network=network) | PENDULUM, out=tmp_path / "run")
    assert result.metrics["gradient_steps"] == 20
    assert abs(load_model(result.model).act([1, 0, 0])) <= 2


def test_a_resumed_run_keeps_its_replay_and_temperature(tmp_path):
    first = train(small_run(300) | PENDULUM, out=tmp_path).metrics
    second = train(small_run(302) | PENDULUM, out=tmp_path, resume=True).metrics
    assert (second["replay_steps"], second["gradient_steps"]) == (302, 202)
    assert first["ent_coef"] < 0.08
    assert second["ent_coef"] == pytest.approx(first["ent_coef"], rel=0.02)
    assert (tmp_path / "checkpoint.safetensors").stat().st_size < 100_000


@pytest.mark.parametrize(
    "setting", [{"ent_coef": "auto_0"}, {"ent_coef": -1}, {"gradient_steps": 0}, {"tau": 0}]
)
def test_bad_settings_are_named(tmp_path, setting):
    with pytest.raises(ConfigError, match=f"algorithm.{next(iter(setting))} is"):
        train(small_run(10, **setting) | PENDULUM, out=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pendulum", "cartpole", "platform"])
def test_the_examples_train_without_torch(tmp_path, name):
    changes = ["--set", "run.steps=30", "--set", "algorithm.learning_starts=20", "--out", str(tmp_path)]
    code = "import sys; from relayrl_core import main; assert not main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "train", EXAMPLES / f"sac_{name}.toml", *changes], check=True)
    assert load_model(tmp_path).metadata.meaning.epsilon == 0
