import numpy as np
from gymnasium import spaces as gym

from relayrl_core import Layout
from relayrl_nets import Features, RunningMoments


def test_each_kind_of_leaf_is_encoded():
    boxes = [gym.Box(2, 10, (1,), np.uint8), gym.Box(0, 100, (2,))]
    choices = gym.MultiDiscrete([2, 3], start=[1, -1])
    layout = Layout(gym.Tuple([*boxes, gym.Discrete(3, start=5), choices, gym.MultiBinary(2)]))
    row = Features(layout)(layout.one(([8], [70, 3], 6, [2, -1], [1, 0])))
    assert row.tolist() == [[0.5, 70, 3, 0, 1, 0, 0, 1, 1, 0, 0, 1, 0]]


def test_boxes_are_standardised_over_all_updates_and_clipped():
    layout = Layout(gym.Dict(a=gym.Box(-np.inf, np.inf, (1,)), b=gym.Discrete(2)))
    features = Features(layout, normalize=True)
    for value in (1, 5):  # Together: mean 3, standard deviation 2.
        features.update(layout.many([{"a": [value], "b": 0}] * 50))
    rows = features(layout.many([{"a": [7], "b": 0}, {"a": [-99], "b": 1}]))
    np.testing.assert_allclose(rows, [[2, 1, 0], [-10, 0, 1]], atol=1e-4)


def test_moments_of_many_rows_are_numpys():
    values = np.random.default_rng(0).standard_normal((100_003, 4), np.float32) * [1, 1e-3, 0, 5] + [
        0,
        1e3,
        0.1,
        0,
    ]
    values[:, 3] += np.arange(len(values)) / 1000  # The parts that the rows are taken in have unlike means.
    (moments := RunningMoments(4, "x")).update(values)
    np.testing.assert_allclose([moments.mean, moments.variance], [values.mean(0), values.var(0)], atol=1e-12)
    assert moments.varies.tolist() == [True, True, False, True]
