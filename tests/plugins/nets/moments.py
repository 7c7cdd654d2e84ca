import numpy as np


def first_moments(adam):
    """As one vector, in the weights' order. After one step they are the gradient."""
    state = adam.state()
    return np.concatenate([state[f"{adam.name}.first.{name}"].ravel() for name in adam.parameters.arrays()])
