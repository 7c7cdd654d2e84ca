import pytest

from relayrl_core import train


@pytest.mark.parametrize(
    ("steps", "algorithm"),
    [(130, {"name": "sac"}), (4096, {"name": "ppo", "n_steps": 256, "batch_size": 2048})],
)
def test_the_weights_are_the_same_with_two_networks_side_by_side(tmp_path, steps, algorithm):
    def weights(threads):
        env = {"id": "Pendulum-v1", "count": 8}
        result = train(
            {"run": {"steps": steps, "threads": threads}, "env": env, "algorithm": algorithm},
            tmp_path / str(threads),
        )
        assert result.metrics["gradient_steps"] > 2
        return (result.model / "model.onnx").read_bytes()

    assert weights(1) == weights(2)
