import contextlib
import time

import numpy as np
import psutil
import pytest

from relayrl_core import (
    ConfigError,
    check_config,
    main,
    open_environment,
    read_document,
    read_trajectories,
    train,
)
from tests.processes import ROOT, relayrl_json, wait_for
from tests.tasks import small_run

pytestmark = pytest.mark.filterwarnings("error:EnvPool seeds", "ignore:.*precision lowered")


def opened(**table):
    config = check_config(read_document({"env": {"name": "envpool", "id": "CartPole-v1"} | table}))
    return contextlib.closing(open_environment(config))


@pytest.mark.slow
def test_each_copy_starts_from_its_own_seed():
    with opened(count=3) as env:
        first, second = (env.reset(seeds)["agent"].observations[""] for seeds in ([5, 6, 7], [7, 2**40, 5]))
    np.testing.assert_array_equal(first[[0, 2]], second[[2, 0]])
    assert len({row.tobytes() for row in [*first, *second]}) == 4


def test_an_ending_is_told_from_a_time_limit_and_the_reset_after_it_is_no_step():
    with opened(count=2, kwargs={"max_episode_steps": 14}) as env:
        env.reset([1, 2])
        # The first copy is pushed over, and the second is rocked until its time is up.
        steps = [env.step({"agent": {"": np.array([0, time % 2])}})["agent"] for time in range(15)]
    assert np.sum([step.terminated for step in steps], axis=0).tolist() == [1, 0]
    assert np.sum([step.truncated for step in steps], axis=0).tolist() == [0, 1]
    fall = next(step for step in steps if step.terminated[0])
    assert abs(fall.reached.observations[""][0, 2]) > 0.2
    assert fall.following.active.tolist() == [False, True]
    assert steps[13].truncated[1] and not steps[13].following.active[1]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_training_records_only_real_steps_and_the_model_can_be_evaluated(tmp_path, workers):
    table = {"name": "envpool", "id": "Pendulum-v1", "kwargs": {"max_episode_steps": 10}, "workers": workers}
    sinks = [{"name": "arrow", "directory": str(tmp_path / "episodes")}]
    result = train(small_run(env=table, sinks=sinks), tmp_path / "run")
    episodes = [episode for episode in read_trajectories(tmp_path / "episodes") if episode.truncated]
    assert len(episodes) == result.episodes > 40
    # Pendulum's every step costs something, and EnvPool's resets pay 0.
    assert all(len(episode) == 10 and episode.rewards.max() < 0 for episode in episodes)
    score = relayrl_json("eval", result.model, "--episodes", 3)
    assert score["episodes"] == 3 and -170 < score["mean_return"] < 0


def test_masks_are_read():
    with opened(id="Play2048-v1", count=8) as env:
        masks = [env.reset(range(8))["agent"].masks]
        for _ in range(10):
            masks.append(env.step({"agent": {"": masks[-1].argmax(axis=1)}})["agent"].following.masks)
    assert np.any(masks, axis=2).all() and not np.all(masks)


def test_idle_threads_sleep_and_end_on_close():
    def threads():
        return {thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()}

    with opened(count=4, threads=3) as env:
        before = threads()
        env.reset([1, 2, 3, 4])
        own = threads().keys() - before.keys()
        assert len(own) >= 3  # EnvPool has others, which prepare its buffers.
        time.sleep(0.5)
        assert sum(threads()[thread] for thread in own) < 0.05
    wait_for(lambda: not own & threads().keys(), 10)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": "CartPol-v1"}, 'Did you mean "CartPole-v1"'),
        ({"kwargs": {"wings": 2}}, "wings"),
        ({"kwargs": {"batch_size": 2}}, r"env\.count"),
        ({"id": "TicTacToe-v1"}, "2 players"),
    ],
)
def test_mistakes_are_named(table, message):
    with pytest.raises(ConfigError, match=message):
        opened(**table)


@pytest.mark.slow
def test_the_go1_example_gives_a_c_file_without_the_privileged_state(tmp_path):
    small = ["run.steps=48", "env.count=2", "algorithm.network.hidden=[8]"]
    config = read_document(ROOT / "examples" / "go1.toml", small).tables
    assert train(config, tmp_path / "run").updates == 1
    assert main(["convert", str(tmp_path / "run"), str(tmp_path / "go1.h")]) == 0
    source = (tmp_path / "go1.h").read_text()
    assert "GO1_INPUT_SIZE = 48," in source and "GO1_ACTION_SIZE = 12," in source
