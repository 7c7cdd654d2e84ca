import shutil

import numpy as np
import pytest

from relayrl_core import SOLE_POLICY, ConfigError, Context, Trajectory, train
from relayrl_sink_files import relayrl_sinks
from tests.plugins.algo_sac.stock import CHOICE, HYBRID, Targets, make_learner, small_run


def record(folder, **fields):
    offer = next(offer for offer in relayrl_sinks() if offer.name == "csv")
    sink = offer.build(offer.config(directory=folder), Context())
    defaults = {
        "id": "only",
        "actor_id": "00000000-0000-4000-8000-000000000000",
        "observations": np.arange(9, dtype=np.float32).reshape(3, 3),
        "actions": np.array([0, 1, 2]),
        "rewards": np.array([1, 2, 3], np.float32),
        "versions": np.zeros(3, np.int64),
    }
    sink.write(Trajectory(**defaults | fields))
    sink.close()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["csv", "arrow"])
def test_recorded_play_fills_the_replay_once_and_counts_as_exploration(tmp_path, sink):
    played = tmp_path / "played"
    train(
        small_run(100) | {"sinks": [{"name": sink, "directory": played}]}, out=tmp_path / "first", env=Targets
    )
    figures = train(small_run(10, replay_from=played), out=tmp_path / "run", env=Targets).metrics
    assert (figures["replay_steps"], figures["gradient_steps"]) == (110, 10)
    shutil.rmtree(played)
    figures = train(small_run(15, replay_from=played), out=tmp_path / "run", env=Targets, resume=True).metrics
    assert (figures["replay_steps"], figures["gradient_steps"]) == (115, 15)


def test_raw_outputs_are_decoded_and_a_last_step_without_outcome_is_left_out(tmp_path):
    outputs = np.array([[0, 9, 1, 2.5, -7, 0.5], [0, 9, 1, 99, 0, 0], [0] * 6], np.float32)
    record(
        tmp_path,
        observations=np.arange(9, dtype=np.float64).reshape(3, 1, 3),
        actions=outputs[:, None],
        masks=np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool),
        raw_actions=True,
    )
    learner = make_learner(HYBRID, replay_from=tmp_path, learning_starts=2)
    assert learner.models()[SOLE_POLICY].metadata.meaning.epsilon == 0
    steps = learner.replay.sample(20, np.random.default_rng(0))
    assert set(steps.slots) == {0, 1}
    np.testing.assert_array_equal(steps.actions, np.array([[1, 0, -1, 0.5], [2, 1, 0, 0]])[steps.slots])
    np.testing.assert_array_equal(steps.next_observations[""], steps.observations[""] + 3)
    assert not steps.terminated.any()


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"observations": np.zeros((3, 4), np.float32)}, "shape"),
        ({"actions": np.array([0, 1, 3])}, "outside its space"),
        ({"actions": np.zeros((3, 2), np.float32), "raw_actions": True}, "needs 3"),
        ({"masks": np.zeros((3, 3), bool)}, "allows nothing"),
        ({"rewards": np.array([0, np.inf, 0], np.float32)}, "infinite"),
    ],
)
def test_recordings_that_do_not_fit_are_refused(tmp_path, fields, problem):
    with pytest.raises(ConfigError, match=f"algorithm.replay_from: .*trajectory 1.*{problem}"):
        make_learner(CHOICE, replay_from=record(tmp_path, **fields)).models()


def test_a_missing_folder_is_refused_before_the_run_is_made(tmp_path):
    with pytest.raises(ConfigError, match=r"algorithm\.replay_from: .*no such file"):
        train(small_run(10, replay_from=tmp_path / "none"), out=tmp_path / "run", env=Targets)
    assert not (tmp_path / "run" / "config.toml").exists()


@pytest.mark.slow
def test_the_weights_do_not_depend_on_whether_the_empty_folder_exists(tmp_path):
    sinks = [{"name": "csv", "directory": tmp_path / "played"}]
    first = train(
        small_run(60, normalize_observations=True) | {"sinks": sinks}, tmp_path / "first", env=Targets
    )
    config = small_run(
        50, run={"start_from": first.model}, replay_from=tmp_path / "played", normalize_observations=True
    )
    (tmp_path / "made").mkdir()
    made, new = (train(config, tmp_path / name, env=Targets).model / "model.onnx" for name in ("made", "new"))
    assert made.read_bytes() == new.read_bytes()
