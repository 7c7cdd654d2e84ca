"""What a release's application left on disk is delivered: its queue's experience, and its open decisions."""

import shutil

import attrs
import pytest

from relayrl_core import Agent, read_trajectories
from tests.links import started
from tests.processes import free_port, wait_for, write_config
from tests.release import stored


def assert_same_trajectories(trajectories, released):
    """Each has a name of its own among its tags."""
    present, released = (
        sorted(each, key=lambda fields: fields["tags"]["name"])
        for each in ([attrs.asdict(trajectory, recurse=False) for trajectory in trajectories], released)
    )
    stored.assert_holds(present, released)


@pytest.mark.slow
@pytest.mark.parametrize("queue", stored.each("queue"))
def test_the_experience_in_a_queue_is_delivered_once(queue, tmp_path):
    run, waiting = queue.parent / "runs" / "ppo_masked", stored.load(queue.parent / "expected" / "queue.npz")
    copy, episodes = shutil.copytree(queue, tmp_path / "queue"), tmp_path / "episodes"
    shutil.copytree(run, tmp_path / "run")
    transport = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 60}
    tables = stored.read_config(run) | {
        "run": {"steps": 10_000, "out": "run"},
        "transport": transport,
        "sinks": [{"name": "csv", "directory": "episodes"}],
        "rewards": {"window_seconds": 0.3, "default": stored.DEFAULT_REWARD},
    }
    config = write_config(tmp_path / "serve.toml", tables)
    client = {"agent": {"model": run, "learn": True, "queue_directory": copy}, "transport": transport}
    with started("serve", "training", config, "--resume", log=tmp_path / "log") as server:
        for _ in range(2):  # The second agent must find nothing to send.
            with Agent(client) as agent:
                agent.flush()
            assert list(copy.glob("*.queue*")) == []
        wait_for(lambda: len(list(episodes.glob("*.csv"))) >= len(waiting))
        server.terminate()
        server.communicate(timeout=60)
    assert_same_trajectories(read_trajectories(episodes), waiting)
    # Reading hides a trajectory that came twice, but the learner's count shows it.
    before, after = (stored.read_checkpoint(each)[0]["counters"]["steps"] for each in (run, tmp_path / "run"))
    assert after == before + sum(len(fields["rewards"]) for fields in waiting)


@pytest.mark.parametrize("decisions", stored.each("decisions"))
def test_open_decisions_take_their_rewards_and_close_once(decisions, tmp_path):
    """The file also has a decision that was closed and one that a retry replaced. Neither may come."""
    run, copy = decisions.parent / "runs" / "ppo_masked", shutil.copytree(decisions, tmp_path / "copy")
    released = stored.load(decisions.parent / "expected" / "decisions.npz")
    # Their windows ended long ago, but a new process gives callers ten seconds to send their rewards again.
    with Agent(stored.deciding(run, copy, 600)) as agent:
        assert agent.get_stats()["open_decisions"] == len(released["trajectories"])
        for key, reward in released["rewards"].items():
            agent.reward(key, reward)
    with Agent(stored.deciding(run, copy, 0.05)) as agent:
        wait_for(lambda: agent.get_stats()["open_decisions"] == 0)
        stats = agent.get_stats()
    assert (stats["late_rewards"], stats["unmatched_rewards"]) == (0, 0)
    closed = [each for own in agent.get_trajectory_memory().values() for each in own]
    assert_same_trajectories(closed, released["trajectories"])
