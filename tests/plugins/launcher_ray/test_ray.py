import json
import os
import signal
import sys
from pathlib import Path

import pytest

from relayrl_core import read_progress
from tests.audit import assert_sound, audited, with_audit
from tests.processes import COMMAND, relayrl, wait_for, write_config
from tests.tasks import small_run

HEAD = "127.0.0.1:6379"  # Each namespace has its own ports.
TWO_NODES = """
import signal
from ray.cluster_utils import Cluster
cluster = Cluster()
cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", gcs_server_port=6379, include_dashboard=False)
cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
print("ready", flush=True)
signal.pause()
"""


def configure(folder, tables, fault="", **collectors):
    env = {"id": f"{Path(__file__).with_name('marked.py')}:Marked", "count": 4}
    return write_config(
        folder / "run.toml",
        tables
        | {
            "run": tables["run"] | {"out": "run"},
            "env": env | {"kwargs": {"folder": str(folder), "fault": fault}},
            "collectors": {"name": "ray", **collectors},
        },
    )


def train(namespace, config, env=None):
    return namespace.start(*COMMAND, "train", config, "--json", log=config.with_name("log"), env=env)


def finish(process, folder, status):
    output, errors = process.communicate(timeout=280)[0], (folder / "log").read_text()
    assert process.returncode == status, errors
    return output, errors


def steps(folder):
    return max((int(row["steps"]) for row in read_progress(folder / "run" / "progress.csv")), default=0)


def reach(total, driver, folder):
    wait_for(lambda: steps(folder) >= total or driver.poll() is not None, 200)
    assert driver.poll() is None, (folder / "log").read_text()


def nodes(folder):
    """By the process id of each collector so far."""
    return {int(mark.stem): mark.read_text() for mark in folder.glob("*.node")}


@pytest.mark.slow
def test_two_nodes_feed_the_learner_soundly_although_a_collector_is_killed(namespace, tmp_path):
    cluster = namespace.start(sys.executable, "-c", TWO_NODES, log=tmp_path / "nodes")
    assert "ready\n" in cluster.stdout, (tmp_path / "nodes").read_text()
    config = configure(tmp_path, audited(40_000), address=HEAD, count=2)
    driver = train(namespace, config, with_audit(tmp_path))
    wait_for(lambda: len(nodes(tmp_path)) == 2 or driver.poll() is not None, 200)
    reach(1000, driver, tmp_path)
    assert len(set(nodes(tmp_path).values())) == 2
    os.kill(min(nodes(tmp_path)), signal.SIGKILL)

    output, errors = finish(driver, tmp_path, 0)
    assert "The collector died, and is replaced." in errors
    assert len(nodes(tmp_path)) == 3
    assert len(list(tmp_path.glob("*.closed"))) == 2
    wait_for(lambda: not nodes(tmp_path).keys() & namespace.processes())
    assert_sound(json.loads(output), lag=1)

    # A cluster that the run did not start is still there.
    (other := tmp_path / "other").mkdir()
    driver = train(namespace, configure(other, small_run(), address="auto", cpus=3, start_seconds=1))
    errors = finish(driver, other, 1)[1]
    assert "need 3 CPUs and the Ray cluster has 2" in errors
    assert "Ray has started no collector in 1 s" in errors


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_and_leaves_nothing_running(namespace, tmp_path, number):
    # This model is large enough to go through Ray's object store.
    tables = small_run(10**8, algorithm={"network": {"hidden": [200, 200]}})
    driver = train(namespace, configure(tmp_path, tables))
    reach(1000, driver, tmp_path)
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
    output, errors = finish(driver, tmp_path, 130)
    assert (output, "The run is saved" in errors, "Traceback" in errors) == ("", True, False)
    assert json.loads(relayrl("inspect", tmp_path / "run", "--json").stdout)["steps"] >= 1000
    wait_for(lambda: not namespace.processes())


@pytest.mark.slow
def test_ray_stays_off_a_programs_output_and_ends_when_the_program_is_killed(namespace, tmp_path):
    script = "import sys, relayrl_core; relayrl_core.train(sys.argv[1], on_progress=lambda _: print('.', flush=True))"
    config = configure(tmp_path, small_run(10**8))
    driver = namespace.start(sys.executable, "-u", "-c", script, config, log=tmp_path / "log")
    reach(1, driver, tmp_path)
    os.kill(min(nodes(tmp_path)), signal.SIGKILL)
    wait_for(lambda: len(nodes(tmp_path)) == 2 and "noise from the" in (tmp_path / "log").read_text())
    driver.kill()
    assert set(finish(driver, tmp_path, -signal.SIGKILL)[0].split()) == {"."}
    wait_for(lambda: not namespace.processes())


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("raise", "the pole is gone"), ("exit", "died 5 times")])
def test_a_collector_that_cannot_work_fails_the_run_with_its_cause(namespace, tmp_path, fault, cause):
    output, errors = finish(train(namespace, configure(tmp_path, small_run(), fault)), tmp_path, 1)
    assert (output, cause in errors) == ("", True), errors
    assert len(nodes(tmp_path)) == (1 if fault == "raise" else 5)
    wait_for(lambda: not namespace.processes())


@pytest.mark.slow
def test_an_absent_cluster_is_named(namespace, tmp_path):
    errors = finish(train(namespace, configure(tmp_path, small_run(), address=HEAD)), tmp_path, 1)[1]
    assert f'collectors.address = "{HEAD}" cannot be joined' in errors


@pytest.mark.parametrize(
    ("keys", "reason"), [({"address": "ray://127.0.0.1:10001"}, "head node"), ({"cpus": 1.5}, "whole number")]
)
def test_bad_settings_are_refused_before_ray_starts(tmp_path, keys, reason):
    assert reason in relayrl("check", configure(tmp_path, small_run(), **keys), status=2).stderr


@pytest.mark.slow
def test_a_sweep_names_an_absent_cluster(namespace, tmp_path):
    config = write_config(
        tmp_path / "run.toml", small_run() | {"sweep": {"launcher": "ray", "address": HEAD}}
    )
    sweep = namespace.start(*COMMAND, "sweep", config, "--out", tmp_path / "out", log=tmp_path / "log")
    assert f'sweep.address = "{HEAD}" cannot be joined' in finish(sweep, tmp_path, 1)[1]


@pytest.mark.slow
def test_a_sweep_runs_on_ray(namespace, tmp_path):
    config = write_config(tmp_path / "run.toml", small_run() | {"sweep": {"launcher": "ray"}})
    arguments = ("sweep", config, "--seeds", "2", "--out", tmp_path / "out", "--json")
    output, _ = finish(namespace.start(*COMMAND, *arguments, log=tmp_path / "log"), tmp_path, 0)
    assert len(json.loads(output)["scores"]) == 2
