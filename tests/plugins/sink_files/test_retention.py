import os

import numpy as np
import pytest

from relayrl_core import Context, Trajectory, read_trajectories
from relayrl_sink_files import ArrowConfig, CsvConfig, build_arrow, build_csv
from relayrl_sink_files.arrow_file import write_blocks

OTHERS = [
    "notes.txt",
    "trajectories_1.arrow",
    "mine.csv",
    "00000075_traj_1_actions_12.csv",
    "x_traj_1_actions.arrow",
]
SINKS = pytest.mark.parametrize(("build", "config"), [(build_csv, CsvConfig), (build_arrow, ArrowConfig)])


def write(sink, numbers):
    for number in numbers:
        steps = {"observations": np.ones((20, 30), np.float32), "actions": np.zeros(20, np.int64)}
        sink.write(
            Trajectory(id=str(number), actor_id="a", rewards=np.ones(20), versions=np.zeros(20), **steps)
        )
        sink.flush()
    sink.close()


def stored(folder):
    return [int(each.id) for each in read_trajectories(folder)]


@pytest.mark.slow
@SINKS
def test_the_oldest_files_go_first_to_keep_a_size(tmp_path, build, config):
    write(build(config(directory=tmp_path, keep_gigabytes=0.0002), Context()), range(200))
    assert 100_000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 200_000
    assert stored(tmp_path) == list(range(200))[-len(stored(tmp_path)) :]


@SINKS
def test_only_the_sinks_own_files_go_for_their_age(tmp_path, build, config):
    write(build(config(directory=tmp_path), Context()), range(3))
    for name in OTHERS:
        write_blocks(tmp_path / name, [])
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    write(build(config(directory=tmp_path, keep_days=1), Context()), [7])
    for name in OTHERS:
        (tmp_path / name).unlink()
    assert stored(tmp_path) == [7]
