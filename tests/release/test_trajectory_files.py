"""A release's CSV, Arrow and journal files read back whole, convert, and take more trajectories."""

import contextlib
import shutil

import attrs
import pytest

from relayrl_core import Context, Trajectory, read_trajectories
from tests.release import stored

pytestmark = pytest.mark.parametrize("folder", stored.each("trajectories/*"))


@pytest.fixture
def written(folder):
    return stored.load(folder.parents[1] / "expected" / "trajectories.npz")


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def read(folder):
    return [attrs.asdict(trajectory, recurse=False) for trajectory in read_trajectories(folder)]


def test_every_field_reads_as_it_was_written(copy, written):
    stored.assert_holds(read(copy), written)
    described = stored.answer("inspect", copy)
    assert (described["trajectories"], described["steps"]) == (len(written), 3 * len(written))


def test_conversion_loses_nothing(copy, written, tmp_path):
    stored.answer("convert", copy, tmp_path / "converted")
    stored.assert_holds(read(tmp_path / "converted"), written)


def test_a_sink_carries_on_in_the_folder_and_stores_no_id_twice(folder, copy, written):
    sink = stored.offer("sink", folder.name.partition("_")[0])
    keys = {"trajectories_per_file": 1} if folder.name == "arrow_single" else {}
    new = written[0] | {"id": "new"}
    with contextlib.closing(sink.build(sink.config(directory=copy, **keys), Context())) as opened:
        for fields in [*written, new]:
            opened.write(Trajectory(**fields))
    stored.assert_holds(read(copy), [*written, new])
    # Reading hides an id that is stored twice, but the files show it.
    assert sum(len(read(file)) for file in copy.glob("[!.]*")) == len(written) + 1
