"""With thousands of copies, no Python runs for each copy or each ended episode."""

import contextlib
import sys
import tracemalloc

import pytest

from relayrl_core import train

pytestmark = pytest.mark.slow
STEPS = 24
RAGGED = {"id": "tests.batched:Ragged", "metrics": ["cost.fuel"]}


def tables(env, copies, rollouts=2, **network):
    algorithm = {"name": "ppo", "n_steps": STEPS, "n_epochs": 1, "batch_size": STEPS * copies // 2}
    return {
        "run": {"steps": rollouts * STEPS * copies, "threads": 1},
        "env": env | {"count": copies},
        "algorithm": algorithm | {"network": {"hidden": [4], **network}},
    }


@contextlib.contextmanager
def counting_lines():
    count, before = [0], sys.gettrace()

    def trace(*_):
        count[0] += 1
        return trace

    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(before)


def lines_of_a_rollout(config, folder):
    """The lines of Python that run between the first update and the second, whoever's code they are."""
    counts = {}
    with contextlib.ExitStack() as stack:

        def on_progress(report):
            if report.updates == 1 and not counts:
                counts["lines"] = stack.enter_context(counting_lines())
            elif report.updates == 2:
                stack.close()

        report = train(config, folder, on_progress=on_progress)
    assert report.updates == 2 and report.episodes > config["env"]["count"]
    return counts["lines"][0]


@pytest.mark.parametrize(
    ("env", "network"),
    [
        ({"name": "rsl_rl", "id": "tests.batched:Counter"}, {}),
        ({"name": "rsl_rl", "id": "tests.batched:Counter", "kwargs": {"finals": True}}, {}),
        ({"id": "CartPole-v1"}, {"layer_norm": False}),
        ({"id": "CartPole-v1"}, {"layer_norm": True}),
        ({"id": "CartPole-v1", "workers": 1}, {}),
        (RAGGED, {"memory": "gru", "memory_size": 2}),
        (RAGGED | {"kwargs": {"finals": "objects"}}, {}),
        (RAGGED | {"kwargs": {"finals": "rows", "tensors": True}}, {}),
    ],
    ids=str,
)
def test_the_lines_of_a_rollout_do_not_follow_the_copies(env, network, tmp_path):
    few, many = (lines_of_a_rollout(tables(env, n, **network), tmp_path / str(n)) for n in (1024, 4096))
    # A single line for each copy, once in the rollout, would add 3,072.
    assert many - few < 3072, (few, many)


def test_a_replay_takes_the_steps_without_a_loop(tmp_path):
    sac = {
        "name": "sac",
        "train_freq": STEPS,
        "gradient_steps": 1,
        "batch_size": 8,
        "network": {"hidden": [4]},
    }
    sac |= {"learning_starts": 0, "normalize_rewards": True}
    few, many = (
        lines_of_a_rollout(tables(RAGGED, n) | {"algorithm": sac}, tmp_path / str(n)) for n in (1024, 4096)
    )
    assert many - few < 3072, (few, many)


@pytest.mark.parametrize("kwargs", [{}, {"finals": "objects"}, {"finals": "rows", "tensors": True}], ids=str)
def test_each_episode_keeps_its_own_metrics(kwargs, tmp_path):
    config = tables(RAGGED | {"kwargs": kwargs}, 2, rollouts=1)
    config["run"]["steps"] = 12 if kwargs else 5  # The copies' episodes have 2 and 3 steps.
    report = train(config, tmp_path)
    lengths = [2, 3, 2, 2, 3] if kwargs else [2, 3]
    assert report.mean_return == report.metrics["mean_length"] == sum(lengths) / len(lengths)
    assert (report.metrics["success_rate"], report.metrics["info.cost.fuel"]) == (
        lengths.count(3) / len(lengths),
        3,
    )


def test_memory_grows_no_faster_than_the_copies_and_not_with_the_rollouts(tmp_path):
    def peak(copies, rollouts):
        tracemalloc.start()
        try:
            train(tables(RAGGED, copies, rollouts), tmp_path / f"{copies}-{rollouts}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    train(tables(RAGGED, 1024), tmp_path / "first")  # What is imported and compiled stays.
    few, many, longer = peak(1024, 2), peak(4096, 2), peak(1024, 6)
    assert many < 4.2 * few and longer < 1.2 * few
