import gymnasium
import minari
import numpy as np
import pytest

from relayrl_core import InputError, evaluate, read_trajectories, train
from tests.parts import built

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=["hdf5", "arrow"])
def collected(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, episodes = (
        minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=60), data_format=request.param),
        [],
    )
    for seed in range(10):
        episodes.append([env.reset(seed=seed)[0]])
        for _ in range(60):
            episodes[-1].append(env.step(int(episodes[-1][-1] @ [0.1, 0.3, 3, 1] > 0))[0])
    env.create_dataset("cartpole/rule-v0")
    env.close()
    return tmp_path / "cartpole/rule-v0", np.array(episodes)


def test_a_collected_data_set_is_read_and_trains(collected, tmp_path):
    path, episodes = collected
    assert built("format", "minari").describe(path)["steps"] == 600
    for found, seen in zip(read_trajectories(path), episodes, strict=True):
        np.testing.assert_array_equal([*found.observations, found.final_observation], seen)
        assert (found.truncated, found.terminated) == (True, False)
    report = train(
        {"run": {"updates": 400}, "data": {"path": str(path)}, "algorithm": {"name": "bc"}}, tmp_path / "run"
    )
    assert evaluate(report.model, 3, env="CartPole-v1").mean_return > 200


def test_a_damaged_one_is_named(collected):
    path, _ = collected
    for file in (each for each in path.rglob("*") if each.is_file() and each.suffix != ".json"):
        file.write_bytes(b"cut")
    with pytest.raises(InputError, match="Minari cannot read it"):
        list(read_trajectories(path))
