import json

import imageio.v2 as imageio
import numpy as np
import pytest

from relayrl_core import evaluate, read_progress, train
from tests.processes import relayrl, relayrl_json
from tests.tasks import Counter, small_run


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judged")
    train(
        small_run(2000, run={"eval_steps": 256, "eval_episodes": 3}, algorithm={"learning_rate": 0.01}),
        folder,
    )
    return folder


@pytest.mark.slow
def test_the_best_model_is_kept_beside_the_last_and_training_is_undisturbed(judged, tmp_path):
    scores = [
        float(row["eval_return"]) for row in read_progress(judged / "progress.csv") if row["eval_return"]
    ]
    assert len(scores) == 8
    assert evaluate(judged / "best", 3).mean_return == pytest.approx(max(scores))
    assert evaluate(judged / "model", 3).mean_return == pytest.approx(scores[-1])
    plain = train(small_run(2000, algorithm={"learning_rate": 0.01}), tmp_path)
    assert (plain.model / "model.onnx").read_bytes() == (judged / "model" / "model.onnx").read_bytes()


def test_a_resumed_run_drops_a_score_from_another_environment(tmp_path):
    train(small_run(256, run={"eval_steps": 256}), tmp_path, env=lambda: Counter(5))
    train(small_run(512, run={"eval_steps": 256}), tmp_path, env=lambda: Counter(2), resume=True)
    origin = json.loads((tmp_path / "best" / "metadata.json").read_text())["relayrl"]["origin"]
    assert (origin["steps"], origin["eval_return"]) == (512, 3)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".gif", ".mp4"])
def test_a_video_shows_the_first_episode(judged, tmp_path, suffix):
    score = relayrl_json("eval", judged, "--episodes", 1, "--video", tmp_path / f"episode{suffix}")
    frames = imageio.mimread(tmp_path / f"episode{suffix}", memtest=False)
    assert (
        0.5 * score["mean_return"] < len(frames) <= score["mean_return"]
    )  # A GIF merges frames that are alike.
    assert not np.array_equal(frames[0], frames[-1])
    assert [file.name for file in tmp_path.iterdir()] == [f"episode{suffix}"]


@pytest.mark.slow
def test_a_plot_names_each_run_as_typed(judged, tmp_path):
    train(small_run(), other := tmp_path / "_$odd$")
    relayrl("plot", judged, other, "--out", tmp_path / "curves.svg")
    assert all(name in (tmp_path / "curves.svg").read_text() for name in (judged.name, "_$odd$"))
    refusal = relayrl("plot", judged, "--out", tmp_path / "curves.png", "--y", "loss", status=2)
    assert "value_loss" in refusal.stderr
