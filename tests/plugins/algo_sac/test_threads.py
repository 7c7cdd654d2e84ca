from relayrl_core import train


def test_the_weights_are_the_same_with_the_critics_side_by_side(tmp_path):
    def weights(threads):
        config = {
            "run": {"steps": 130, "threads": threads},
            "env": {"id": "Pendulum-v1"},
            "algorithm": {"name": "sac"},
        }
        result = train(config, tmp_path / str(threads))
        assert result.metrics["gradient_steps"] == 30
        return (result.model / "model.onnx").read_bytes()

    assert weights(1) == weights(2)
