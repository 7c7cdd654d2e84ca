import contextlib
import subprocess
import sys
import threading
import tomllib

import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box

from relayrl_core import Agent, Checkpoint, ConfigError, RelayError, load_model, read_trajectories, train
from tests.links import started
from tests.nats_server import NatsServer
from tests.processes import ROOT, environment, free_port, wait_for, write_config
from tests.tasks import Counter, small_run

LIVE = tomllib.loads((ROOT / "examples" / "live.toml").read_text())
SPACES = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}
ZERO = np.zeros(1, np.float32)


def learning(folder, **tables):
    config = small_run(run={"out": str(folder / "run"), "checkpoint_steps": 64}, **tables)
    return config | {"env": {}, "agent": {"learn": True, "send_seconds": 0.05} | tables.get("agent", {})}


def play(actor, episodes=1):
    for _ in range(episodes):
        versions = [actor.request_action(ZERO).version for _ in range(8)]
        actor.flag_last_action(1.0)
    return versions[-1]


def workers(parent, name):
    return [child for child in psutil.Process(parent).children() if name in " ".join(child.cmdline())]


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["child", "zmq", "nats"], indirect=True)
def test_one_program_learns_in_all_three_ways_without_torch(tmp_path, transport):
    tables = (
        LIVE
        | {"run": LIVE["run"] | {"out": "run"}}
        | ({} if transport["name"] == "child" else {"transport": transport})
    )
    config, script = write_config(tmp_path / "live.toml", tables), ROOT / "examples" / "live_learning.py"
    program = f"import runpy, sys; runpy.run_path({str(script)!r}); assert not {{'torch', 'onnx'}} & set(sys.modules)"
    with contextlib.ExitStack() as stack:
        if "transport" in tables:
            stack.enter_context(started("serve", "training", config, log=tmp_path / "log"))
        done = subprocess.run(
            [sys.executable, "-c", program, config], capture_output=True, text=True, timeout=280
        )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[2].rstrip(",")) >= 475


def test_the_child_gets_every_step_saves_and_is_resumed(tmp_path):
    with Agent(learning(tmp_path, sinks=[{"name": "memory"}]), **SPACES) as agent:
        actor = agent.new_actor()
        for _ in range(100):
            actor.request_action(ZERO)
        # The episode is unfinished, so only pieces can have taught the learner.
        wait_for(lambda: agent.get_model_version(actor) > 0)
        with pytest.raises(RelayError, match="learner owns"):
            agent.update_model(tmp_path / "run")
    assert [len(episode) for episode in agent.get_trajectory_memory()[actor.id]] == [100]
    saved = Checkpoint.read(tmp_path / "run" / "checkpoint.safetensors").counters
    assert saved["steps"] == 100
    agent.restart()
    assert actor.request_action(ZERO).version == saved["version"]
    agent.shutdown()
    assert load_model(tmp_path / "run").act(ZERO) in (0, 1)


@pytest.mark.slow
def test_a_child_that_dies_is_restarted_and_never_reuses_a_version(tmp_path):
    with Agent(learning(tmp_path), **SPACES) as agent:
        actor = agent.new_actor()
        before = wait_for(lambda: play(actor))
        (child,) = workers(None, "learner.child")
        child.kill()
        assert play(actor) >= before
        wait_for(lambda: play(actor) > 1000)
    assert workers(None, "learner.child") == []


def test_the_childs_refusal_reaches_the_application(tmp_path):
    with pytest.raises(ConfigError, match="is a file"):
        Agent(learning(tmp_path) | {"run": {"out": __file__}}, **SPACES)


@pytest.mark.slow
def test_no_process_outlives_its_parent(tmp_path):
    program = f"""
from relayrl_core import Agent
from tests.tasks import Counter
agent = Agent({learning(tmp_path)!r}, observation_space=Counter.observation_space, action_space=Counter.action_space)
print(agent.new_actor().request_action([0]).version, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    config = write_config(tmp_path / "run.toml", small_run(10**9, collectors={"count": 2}))
    with (
        subprocess.Popen([sys.executable, "-c", program], env=environment(), **pipes) as application,
        started("train", config, "--out", tmp_path / "other", log=tmp_path / "log") as trainer,
    ):
        assert application.stdout.readline() == b"0\n"
        wait_for(lambda: "steps/s" in (tmp_path / "log").read_text())
        children = workers(application.pid, "learner.child") + workers(trainer.pid, "run_collector")
        application.kill()
    assert len(children) == 3
    wait_for(lambda: all(map(has_ended, children)))


@pytest.mark.slow
def test_a_dead_collector_is_replaced(tmp_path):
    killed = []

    def kill_one(report):
        if not killed:
            killed.extend(workers(None, "run_collector"))
            killed[0].kill()

    config = small_run(
        2000, collectors={"count": 1}, sinks=[{"name": "arrow", "directory": tmp_path / "episodes"}]
    )
    result = train(config, tmp_path / "run", on_progress=kill_one)
    assert len(killed) == 1
    assert sum(map(len, read_trajectories(tmp_path / "episodes"))) == result.steps >= 2000


@pytest.mark.slow
def test_a_collector_that_raises_fails_the_run_with_its_cause(tmp_path):
    config = small_run(
        5000, collectors={"count": 2}, env={"id": "tests.tasks:Counter", "kwargs": {"nan_at": 50}}
    )
    with pytest.raises(RelayError, match=r"collector stopped.*NaN"):
        train(config, tmp_path)
    assert workers(None, "run_collector") == []


@pytest.mark.slow
def test_an_outage_fills_a_bounded_queue_and_loses_nothing(tmp_path):
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 60}
    served = learning(tmp_path, transport=link, sinks=[{"name": "arrow", "directory": "episodes"}])
    command = ("serve", "training", write_config(tmp_path / "run.toml", served), "--resume")
    table = {"buffer_size": 2, "queue_megabytes": 0.05, "when_full": "error", "send_seconds": 999}
    with Agent(learning(tmp_path, transport=link, agent=table), **SPACES) as agent:
        actor = agent.new_actor()
        with started(*command, log=tmp_path / "log"):
            play(actor)
            agent.flush()
        with pytest.raises(RelayError, match="queue to the learner is full"):
            play(actor, 10_000)
        stats = agent.get_stats()
        assert stats["episodes"] > 5 and 0.05 <= stats["queue_megabytes"] < 0.1
        with started(*command, log=tmp_path / "log"):
            agent.shutdown()
    assert [len(episode) for episode in read_trajectories(tmp_path / "episodes")] == [8] * (
        stats["episodes"] + 1
    )


@pytest.mark.slow
def test_an_agent_whose_learner_failed_says_so_once_and_can_then_restart(tmp_path):
    model = train(small_run(128), tmp_path / "first", env=Counter).model
    broken = learning(tmp_path, algorithm={"network": {"hidden": [9]}}, sinks=[{"name": "memory"}])
    agent = Agent(broken, model, **SPACES)
    actor = agent.new_actor()
    actor.request_action(ZERO)
    with pytest.raises(RelayError, match="learner stopped"):
        agent.shutdown()
    agent.restart({"sinks": [{"name": "memory"}]})
    play(actor)
    assert [len(episode) for episode in agent.get_trajectory_memory()[actor.id]] == [1, 8]
    agent.shutdown()


@pytest.mark.slow
def test_an_actor_that_waits_out_an_outage_can_be_removed(tmp_path):
    model = train(small_run(128), tmp_path / "first", env=Counter).model
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}
    config = learning(tmp_path, transport=link, agent={"queue_megabytes": 1e-6})
    agent = Agent(config, model, **SPACES)
    play(actor := agent.new_actor())
    wait_for(lambda: agent.get_stats()["queue_megabytes"])
    actor.request_action(ZERO)
    player = threading.Thread(target=actor.flag_last_action, daemon=True)
    remover = threading.Thread(target=agent.remove_actor, args=(actor,), daemon=True)
    player.start()
    player.join(0.2)
    assert player.is_alive()
    remover.start()
    remover.join(20)
    removed = not remover.is_alive()
    with started("serve", "training", write_config(tmp_path / "run.toml", config), log=tmp_path / "log"):
        agent.shutdown()
    assert removed


def play_for(actor, steps, size=1):
    for _ in range(steps):
        actor.request_action(np.zeros(size, np.float32))
    actor.flag_last_action(1.0)


@pytest.mark.slow
def test_a_folder_that_the_agent_and_the_server_share_holds_each_step_once(tmp_path):
    model = train(small_run(128), tmp_path / "first", env=Counter).model
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 120}
    folder = tmp_path / "episodes"
    config = learning(tmp_path, transport=link, sinks=[{"name": "arrow", "directory": str(folder)}])
    with Agent(config, model, **SPACES) as agent:
        actor = agent.new_actor()
        for _ in range(5):
            actor.request_action(ZERO)
        wait_for(lambda: agent.get_stats()["steps"])  # A piece has gone out.
        play_for(actor, 5)
        wait_for(lambda: sum(map(len, read_trajectories(folder))) == 10)
        with started("serve", "training", write_config(tmp_path / "run.toml", config), log=tmp_path / "log"):
            agent.shutdown()
    assert sum(map(len, read_trajectories(folder))) == 10


@pytest.mark.slow
@pytest.mark.parametrize(("size", "steps"), [(10_000, 60), (300_000, 1)])
def test_a_client_keeps_to_the_servers_lower_limit_or_says_that_it_cannot(tmp_path, size, steps):
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 120}
    config = learning(
        tmp_path, transport=link, agent={"send_seconds": 999}, algorithm={"network": {"hidden": []}}
    )
    config["algorithm"] |= {"n_steps": 1000}
    served = config | {"transport": link | {"max_megabytes": 2}}
    spaces = {"observation_space": Box(-1, 1, (size,)), "action_space": Box(-1, 1, (1,))}
    command = ("serve", "training", write_config(tmp_path / "run.toml", served))
    with started(*command, log=tmp_path / "log"), Agent(config, **spaces) as agent:
        play_for(agent.new_actor(), steps, size)
        with contextlib.nullcontext() if steps > 1 else pytest.raises(ConfigError, match="max_megabytes"):
            agent.shutdown()
    assert steps == 1 or "refused" not in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_an_agent_finds_a_broker_that_starts_late(tmp_path, caplog):
    model, broker = train(small_run(128), tmp_path / "first", env=Counter).model, NatsServer()
    link = {"name": "nats", "address": broker.address, "connect_seconds": 0.5}
    config = learning(tmp_path, transport=link)
    served = config | {"transport": link | {"connect_seconds": 60}}
    with Agent(config, model, **SPACES) as agent:
        wait_for(lambda: "cannot be reached" in caplog.text)
        play(agent.new_actor())
        command = ("serve", "training", write_config(tmp_path / "run.toml", served))
        with broker, started(*command, log=tmp_path / "log"):
            wait_for(lambda: not agent.get_stats()["queue_depth"], 120)
            agent.shutdown()


@pytest.mark.slow
def test_a_childs_figures_reach_the_agent_and_agents_explore_differently(tmp_path):
    def explore():
        with Agent(learning(tmp_path / str(len(seen))), **SPACES) as agent:
            actor = agent.new_actor()
            seen.append([actor.request_action(ZERO).value for _ in range(50)])
            wait_for(lambda: play(actor) and "value_loss" in agent.get_stats())

    seen = []
    explore()
    explore()
    assert seen[0] != seen[1]
