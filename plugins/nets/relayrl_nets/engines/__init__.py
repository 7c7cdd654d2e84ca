"""The two ways to run a gradient step: `onnx` and `torch`."""
