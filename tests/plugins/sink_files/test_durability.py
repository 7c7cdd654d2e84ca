import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from relayrl_core import ConfigError, RelayError
from relayrl_sink_files.ids import Digests, digest_of
from tests.plugins.sink_files.stock import FORMAT, LAYOUTS, episode, ids, open_sink, read, store

ROOT = Path(__file__).parents[3]
WRITER = """
import sys
from pathlib import Path
from tests.plugins.sink_files.stock import episode, open_sink
layout, folder, first, last = sys.argv[1:]
sink = open_sink(layout, Path(folder), **({"trajectories_per_file": 7} if layout == "packed" else {}))
print("ready", flush=True)
sys.stdin.readline()
for number in range(int(first), int(last)):
    sink.write(episode(number))
    sink.flush()
    print(number, flush=True)
sink.close()
"""


def writer(*arguments):
    command = [sys.executable, "-c", WRITER, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def named(count):
    return [f"episode {number}" for number in range(count)]


def copies(folder):
    """Read file by file, since a folder's reader would hide a second copy."""
    return sorted(name for file in folder.glob("[!.]*") for name in ids(file))


@contextlib.contextmanager
def files_limited_to(size):
    """Writing past the limit fails half way, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # Python would cache a cut-off module.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_was_flushed_survives_a_kill_and_is_not_stored_again(layout, tmp_path):
    with writer(layout, tmp_path, 0, 10**6) as child:
        try:
            child.stdin.close()
            assert "24\n" in iter(child.stdout.readline, "")
        finally:
            child.kill()
        flushed = 25 + len(child.stdout.readlines())
    found = ids(tmp_path)
    assert found in (named(flushed), named(flushed + 1))
    store(layout, tmp_path, map(episode, range(flushed + 5)))
    assert ids(tmp_path) == named(flushed + 5)
    assert copies(tmp_path) == sorted(named(flushed + 5))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_processes_share_a_folder_and_store_an_id_once(layout, tmp_path):
    with writer(layout, tmp_path, 0, 60) as one, writer(layout, tmp_path, 20, 80) as other:
        assert [child.stdout.readline() for child in (one, other)] == ["ready\n"] * 2
        one.stdin.close()
        other.stdin.close()
        seen = set()
        while None in (one.poll(), other.poll()):
            now = set(ids(tmp_path))
            assert seen <= now
            seen = now
    assert (one.returncode, other.returncode) == (0, 0)
    assert copies(tmp_path) == sorted(named(80))


def test_frequent_flushes_still_fill_the_files(tmp_path):
    sink = open_sink("packed", tmp_path, trajectories_per_file=10)
    for number in range(25):
        sink.write(episode(number))
        sink.write(episode(number // 2))
        sink.flush()
    assert ids(tmp_path) == named(25)
    sink.close()
    assert [len(read(file)) for file in sorted(tmp_path.glob("[!.]*"))] == [10, 10, 5]


def test_a_file_is_capped_by_bytes(tmp_path):
    # Each has 300 kB of observations, so the fourth takes a file past 1 MiB.
    store("packed", tmp_path, (episode(n, width=25_000) for n in range(10)), megabytes_per_file=1)
    assert [len(read(file)) for file in sorted(tmp_path.glob("*.arrow"))] == [4, 4, 2]


def journal_of_two(folder):
    sink = open_sink("packed", folder)
    for number in range(2):
        sink.write(episode(number))
        sink.flush()
    return sink, folder / "pending.journal"


@pytest.mark.parametrize("tear", [lambda d: d[:-1], lambda d: d[:-900], lambda d: d[:-900] + bytes(2000)])
def test_a_torn_journal_gives_its_whole_frames(tear, tmp_path):
    _, journal = journal_of_two(tmp_path)
    journal.write_bytes(tear(journal.read_bytes()))
    assert ids(tmp_path) == named(1)
    store("packed", tmp_path, map(episode, range(3)))
    assert copies(tmp_path) == named(3)


def test_a_live_sink_writes_over_a_dead_ones_torn_frame(tmp_path):
    sink, journal = journal_of_two(tmp_path)
    journal.write_bytes((data := journal.read_bytes()) + data[24:500])
    sink.write(episode(2))
    sink.flush()
    assert ids(tmp_path) == named(3)


def test_a_long_torn_frame_leaves_nothing_behind_a_short_one(tmp_path):
    sizes = []
    for folder, torn in [(tmp_path / "whole", b""), (tmp_path / "torn", bytes(100_000))]:
        sink, journal = journal_of_two(folder)
        journal.write_bytes(journal.read_bytes() + torn)
        sink.write(episode(2))
        sink.flush()
        sizes.append(journal.stat().st_size)
    assert sizes[0] == sizes[1]


def test_a_frame_that_the_disk_did_not_sync_is_not_taken_for_stored(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    sink, _ = journal_of_two(tmp_path)
    sink.write(episode(2))
    with monkeypatch.context() as patch, pytest.raises(RelayError, match="Input/output"):
        patch.setattr(os, "fsync", fail)
        sink.flush()
    assert ids(tmp_path) == named(2)
    sink.flush()
    assert ids(tmp_path) == named(3)


def test_a_live_sink_does_not_add_to_a_journal_that_a_dead_one_has_packed(tmp_path):
    live = open_sink("packed", tmp_path)
    dead, journal = journal_of_two(tmp_path)
    data = journal.read_bytes()
    dead.close()
    journal.write_bytes(data)
    live.write(episode(2))
    live.flush()
    assert ids(tmp_path) == named(3)


@pytest.mark.parametrize(("place", "left"), [(2, [0, 1]), (26, [1]), (100, [1]), (-50, [0])])
def test_damage_inside_a_journal_is_named_and_costs_only_its_record(tmp_path, caplog, place, left):
    _, journal = journal_of_two(tmp_path)
    data = bytearray(journal.read_bytes())
    data[place] ^= 1
    journal.write_bytes(data)
    assert ids(tmp_path) == [f"episode {number}" for number in left]
    assert "pending.journal" in caplog.text and "damaged" in caplog.text
    store("packed", tmp_path, [episode(2)])
    assert ids(tmp_path) == [f"episode {number}" for number in (*left, 2)]


def test_a_kill_between_packing_and_removing_the_journal_doubles_nothing(tmp_path):
    sink, journal = journal_of_two(tmp_path)
    data = journal.read_bytes()
    sink.close()
    journal.write_bytes(data)
    assert FORMAT.describe(tmp_path)["files"] == 1
    store("packed", tmp_path, map(episode, range(3)))
    assert copies(tmp_path) == named(3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_full_disk_raises_and_a_later_try_works(layout, tmp_path):
    sink = open_sink(layout, tmp_path)
    with files_limited_to(300), pytest.raises(RelayError, match=tmp_path.name):
        sink.write(episode(0))
        sink.flush()
    assert ids(tmp_path) == []
    if layout != "packed":  # There `write` raised, so the caller offers it again.
        sink.write(episode(0))
    sink.flush()
    assert ids(tmp_path) == named(1)


def test_a_full_disk_while_packing_keeps_the_journal(tmp_path):
    sink, _ = journal_of_two(tmp_path)
    with files_limited_to(300), pytest.raises(RelayError, match=r"trajectories_\d+\.arrow"):
        sink.close()
    assert ids(tmp_path) == named(2)
    sink.close()
    assert [len(read(file)) for file in tmp_path.glob("[!.]*")] == [2]


def test_ids_are_remembered_when_the_packing_changes(tmp_path):
    for count, layout in enumerate(["single", "packed", "single", "packed"], 1):
        store(layout, tmp_path, map(episode, range(count)))
    assert ids(tmp_path) == copies(tmp_path) == named(4)


def test_two_formats_in_one_folder_read_as_one_and_half_written_files_as_nothing(tmp_path):
    for layout in ("csv", "packed"):
        store(layout, tmp_path, map(episode, range(3)))
    (tmp_path / ".a_traj_1_actions.csv.0123abcd.partial").write_text("backend,act")
    assert ids(tmp_path) == named(3)


def test_digests_are_remembered_across_merges():
    digests = [bytes(12), b"a" + bytes(11), *(digest_of(str(number)) for number in range(6000))]
    known = Digests()
    for digest in digests[:3000]:
        known.add(digest)
    known.add(b"".join(digests[3000:5000]))
    assert [digest in known for digest in digests] == [True] * 5000 + [False] * 1002


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_actor_id_cannot_choose_the_path(layout, tmp_path):
    actors = ["../out", f"{tmp_path}/out", ".hidden", "", "x" * 999]
    store(layout, folder := tmp_path / "new", [episode(n, actor_id=actor) for n, actor in enumerate(actors)])
    assert list(tmp_path.iterdir()) == [folder]
    assert [trajectory.actor_id for trajectory in read(folder)] == actors


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_directory_must_be_a_folder(layout, tmp_path):
    (file := tmp_path / "file").touch()
    for directory, message in [(file, "not a folder"), (file / "below", "not a folder"), ("", "empty")]:
        with pytest.raises(ConfigError, match=message):
            open_sink(layout, directory)


def test_csv_needs_no_pyarrow(tmp_path):
    program = (
        "import sys, pathlib; from tests.plugins.sink_files.stock import *; p = pathlib.Path(sys.argv[1]);"
        "store('csv', p, [episode()]); assert read(p); assert 'pyarrow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, check=True)
