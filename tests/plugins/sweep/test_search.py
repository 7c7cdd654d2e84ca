import itertools

import pytest

from relayrl_core import ConfigError, check
from relayrl_sweep.search import Search
from relayrl_sweep.space import Space, with_values
from tests.tasks import small_run

STACK = {"name": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}}


@pytest.mark.slow
def test_a_finite_space_is_tried_once_side_by_side_and_across_an_interruption(tmp_path):
    tables = check(small_run())
    given = {
        "algorithm.gamma": [0.8, 0.9, 0.99],
        "algorithm.ent_coef": [0.0],
        "algorithm.n_epochs": {"low": 1, "high": 4},
    }
    space, tried = Space(given, tables), []

    def finish(jobs):
        for job in jobs:
            tried.append((job.values["algorithm.gamma"], job.values["algorithm.n_epochs"]))
            job.watch({"score": sum(tried[-1])}, True)

    first = Search(space, tables, tmp_path).jobs(20)
    finish(itertools.islice(first, 7))
    next(first)  # This one never ends.
    finish(list((search := Search(space, tables, tmp_path)).jobs(20)))
    assert sorted(tried) == list(itertools.product([0.8, 0.9, 0.99], [1, 2, 3, 4]))
    assert list(search.winner().values()) == [0.99, 0.0, 4]


def test_a_key_goes_through_arrays():
    tables = check(small_run() | {"env": {"id": "CartPole-v1", "wrappers": [STACK]}})
    values = {"env.wrappers.0.kwargs.stack_size": 4, "algorithm.network.hidden[0]": 7}
    changed = check(with_values(tables, values))
    assert changed["env"]["wrappers"][0]["kwargs"] == {"stack_size": 4}
    assert changed["algorithm"]["network"]["hidden"] == [7]
    assert tables["env"]["wrappers"][0]["kwargs"] == {"stack_size": 2}
    with pytest.raises(ConfigError, match=r"env\.wrappers has no entry 1"):
        Space({"env.wrappers.1.kwargs.stack_size": [2]}, tables)
