import gymnasium
import numpy as np
import onnxruntime
import pytest

from tests.processes import ROOT, relayrl_json


@pytest.mark.slow
def test_the_demo_learns_and_plain_onnxruntime_scores_the_same(tmp_path):
    result = relayrl_json("train", ROOT / "examples" / "cartpole.toml", "--out", tmp_path, fresh=True)
    assert {"steps", "episodes", "updates", "seconds", "mean_return", "model"} <= result.keys()
    score = relayrl_json("eval", result["model"], "--episodes", 5, fresh=True)
    assert score["mean_return"] >= 495

    session = onnxruntime.InferenceSession(
        tmp_path / "model" / "model.onnx", providers=["CPUExecutionProvider"]
    )
    env, returns = gymnasium.make("CartPole-v1"), []
    for episode in range(5):
        observation, _ = env.reset(seed=None if episode else 0)
        returns.append(0)
        while True:
            (action,) = session.run(["action"], {"input": observation[None]})
            observation, reward, terminated, truncated, _ = env.step(action[0])
            returns[-1] += reward
            if terminated or truncated:
                break
    assert np.mean(returns) == score["mean_return"]
