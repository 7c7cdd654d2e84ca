"""The two ways to run a gradient step: `compiled` and `torch`."""
