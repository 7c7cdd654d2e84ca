"""Each algorithm learns the same weights on a simulated CUDA device as on the CPU."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from relayrl_core import train
from tests.plugins.algo_sac.stock import Picture, Targets
from tests.robots import Drift
from tests.rules import aim, record
from tests.tasks import Recall
from tests.teams import Guess

PPO = {"name": "ppo", "n_steps": 16, "batch_size": 16, "n_epochs": 2}
REPLAY = {"batch_size": 8, "buffer_size": 200, "learning_starts": 16, "train_freq": 8, "gradient_steps": 4}
RUNS = {
    "ppo": (Targets, PPO),
    "ppo with images": (Picture, PPO | {"network": {"share_encoder": True}}),
    "ppo with an lstm": (Recall, PPO | {"n_epochs": 1, "network": {"memory": "lstm", "memory_size": 4}}),
    "ppo with a gru": (Recall, PPO | {"n_epochs": 1, "network": {"memory": "gru", "memory_size": 4}}),
    "ippo": (Guess, PPO | {"name": "ippo", "batch_size": 32}),
    "mappo": (Guess, PPO | {"name": "mappo", "batch_size": 32}),
    "ppo with a history": (Drift, PPO | {"network": {"privileged": ["wind"], "history": 2}}),
    "sac": (Targets, REPLAY | {"name": "sac"}),
    "td3": ("Pendulum-v1", REPLAY | {"name": "td3"}),
    "dqn": ("CartPole-v1", REPLAY | {"name": "dqn"}),
    "dqn with images": (Picture, REPLAY | {"name": "dqn", "n_quantiles": 4, "prioritized": True}),
    "bc": (None, {"name": "bc", "batch_size": 8}),
    "iql": (None, {"name": "iql", "batch_size": 8}),
}


def learn(name, device, folder, learning_rate=0.01):
    """The checkpoint's weights, critics, targets and optimisers' moments, as one vector."""
    env, algorithm = RUNS[name]
    network = {"hidden": [8], "autograd": True} | algorithm.get("network", {})
    config = {
        "run": {"device": device, "threads": 1, "seed": 3},
        "algorithm": algorithm | {"network": network, "learning_rate": learning_rate},
    }
    if env is None:
        record(Targets(), aim, 30, folder / "log")
        config["run"]["updates"], config["data"] = 6, {"path": str(folder / "log")}
    else:
        config["run"]["steps"], config["env"] = 64, {"count": 2}
    if isinstance(env, str):
        config["env"]["id"], env = env, None
    train(config, folder / "run", env=env)
    (checkpoint,) = (folder / "run").rglob("*.safetensors")
    arrays = sorted(load_file(checkpoint).items())
    return np.concatenate([array.ravel() for _, array in arrays if array.dtype == np.float32])


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_weights_on_cuda_are_the_cpus(name, request, tmp_path, caplog):
    expected = learn(name, "cpu", tmp_path / "cpu")
    assert np.abs(expected - learn(name, "cpu", tmp_path / "still", learning_rate=0.0)).max() > 0.005
    cuda = request.getfixturevalue("cuda")  # Only now, since it slows every operation.
    np.testing.assert_allclose(
        learn(name, "cuda", tmp_path / "cuda"), expected, rtol=1e-3, atol=2e-5, equal_nan=False
    )
    assert cuda.pinned_copies and not cuda.pageable_copies
    if "memory" not in RUNS[name][1].get("network", {}):  # The lengths of sequences are read on the host.
        assert cuda.replays >= 4
        assert "cannot be captured" not in caplog.text
