"""Environments that differ from their spaces, and models that differ from their environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from relayrl_core import InputError, ModelError, RelayError, evaluate, train
from tests.processes import write_config
from tests.tasks import small_run

UNIT, FLAGS = Box(-1, 1, (1,)), MultiBinary(3)
FIRST, LAST = np.int8([1, 0, 0]), np.int8([0, 0, 1])


class Still(gymnasium.Env):
    """Always shows the same, and ends after one step."""

    def __init__(self, seeing=UNIT, doing=UNIT, seen=(0.0,), pay=lambda _: 1.0, info=()):
        self.observation_space, self.action_space, self.seen, self.pay = seeing, doing, seen, pay
        self.info = None if info is None else dict(info)

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, self.pay(action), True, False, self.info


def trained(folder, network=(), **parts):
    config = small_run(128, algorithm={"network": dict(network)})
    return train(config, folder, env=lambda: Still(**parts))


def test_boxes_of_a_dict_may_be_in_another_order_and_choices_may_not(tmp_path):
    parts = [("steer", UNIT), ("gas", Box(10, 20, (1,))), ("gear", Discrete(2)), ("horn", Discrete(2))]
    model = trained(tmp_path, doing=Dict(parts)).model
    swapped = Dict([parts[1], parts[0], *parts[2:]])
    assert evaluate(model, 1, env=lambda: Still(doing=swapped, pay=lambda a: a["gas"][0])).mean_return > 10
    with pytest.raises(ModelError, match="is for actions"):
        evaluate(model, 1, env=lambda: Still(doing=Dict(parts[::-1])))


def test_multibinary_is_the_same_however_its_size_is_written(tmp_path):
    model = trained(tmp_path, doing=MultiBinary([3])).model
    assert evaluate(model, 1, env=lambda: Still(doing=MultiBinary([3]))).mean_return == 1


@pytest.mark.parametrize(
    ("known", "given", "seen"),
    [
        (Discrete(4), Discrete(8), 1),
        (Discrete(4), Discrete(4, start=1), 1),
        (Box(0, 255, (1,), np.uint8), UNIT, [1]),
    ],
)
def test_a_model_refuses_observations_that_it_cannot_read(tmp_path, known, given, seen):
    model = trained(tmp_path, seeing=known, seen=seen).model
    with pytest.raises(ModelError, match="is for observations"):
        evaluate(model, 1, env=lambda: Still(seeing=given, seen=seen))


def masked(doing, space, mask, **parts):
    return {
        "doing": doing,
        "seeing": Dict(x=UNIT, action_mask=space),
        "seen": {"x": [0], "action_mask": mask},
    } | parts


def test_a_nested_mask_follows_its_keys(tmp_path):
    doing, space = Tuple([Dict(b=Discrete(3), a=Discrete(3))]), Tuple([Dict(a=FLAGS, b=FLAGS)])
    parts = masked(
        doing, space, ({"a": LAST, "b": FIRST},), pay=lambda action: action[0]["a"] - action[0]["b"]
    )
    result = trained(tmp_path, **parts)
    assert result.mean_return == evaluate(result.model, 1, env=lambda: Still(**parts)).mean_return == 2


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (masked(Dict(a=Discrete(3), b=Discrete(3)), Dict(aa=FLAGS, b=FLAGS), {"aa": LAST, "b": LAST}), "aa"),
        (masked(MultiDiscrete([2, 4]), Tuple([FLAGS, FLAGS]), (FIRST, LAST)), r"\[3, 3\] elements"),
    ],
)
def test_a_mask_whose_parts_do_not_match_is_refused_before_the_run(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "run", **parts)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"seeing": Box(0, 9, (1,), np.int32), "seen": [np.nan]}, "holds nan"),
        ({"seeing": Box(0, 255, (1,), np.uint8), "seen": [300]}, "holds 300"),
        ({"seeing": Discrete(4), "seen": 2.5}, r"holds 2\.5"),
        ({"pay": lambda _: [1, 1]}, "one number"),
        ({"info": None}, "info is None"),
    ],
)
def test_what_an_environment_gets_wrong_is_named(tmp_path, parts, message):
    with pytest.raises(RelayError, match=message):
        trained(tmp_path, **parts)


@pytest.mark.slow
def test_an_encoder_need_not_take_zeros(tmp_path):
    (file := tmp_path / "logs.py").write_text(
        "import torch\n"
        "class Logs(torch.nn.Module):\n"
        "    def __init__(self, space): super().__init__()\n"
        "    def forward(self, x): return x.log() * 0\n"
    )
    parts = {"seeing": Box(1, 100, (2,)), "seen": [5, 50]}
    model = trained(tmp_path / "run", {"encoder": f"{file}:Logs"}, **parts).model
    assert evaluate(model, 1, env=lambda: Still(**parts)).mean_return == 1


def test_each_config_gets_its_own_neighbours(tmp_path):
    for reward in (1, 2):
        (folder := tmp_path / str(reward)).mkdir()
        (folder / "wages.py").write_text(f"REWARD = {reward}")
        (folder / "job.py").write_text(
            "import wages\nfrom tests.tasks import Counter\n"
            "class Job(Counter):\n"
            "    def step(self, action): return super().step(action)[0], wages.REWARD, True, False, {}\n"
        )
        write_config(folder / "run.toml", small_run(128, env={"id": "job.py:Job"}))
    order = [1, 2, 1]
    results = [train(tmp_path / str(n) / "run.toml", tmp_path / f"run{i}") for i, n in enumerate(order)]
    assert [result.mean_return for result in results] == order


def test_a_truncated_observation_outside_the_space_is_refused(tmp_path):
    class Beyond(Still):
        def step(self, action):
            return 4, 1.0, False, True, {}

    with pytest.raises(RelayError, match=r"outside Discrete\(4\)"):
        train(small_run(128), tmp_path, env=lambda: Beyond(seeing=Discrete(4), seen=0))


@pytest.mark.slow
def test_a_terminal_observation_outside_the_space_can_be_replayed(tmp_path):
    class Beyond(Still):
        def step(self, action):
            return 4, 1.0, True, False, {}

    def make():
        return Beyond(seeing=Discrete(4), seen=0)

    train(
        small_run(128, sinks=[{"name": "arrow", "directory": tmp_path / "episodes"}]),
        tmp_path / "a",
        env=make,
    )
    algorithm = {"name": "sac", "replay_from": tmp_path / "episodes", "learning_starts": 0, "batch_size": 8}
    result = train({"run": {"steps": 2}, "algorithm": algorithm}, tmp_path / "b", env=make)
    assert result.metrics["replay_steps"] == 130
