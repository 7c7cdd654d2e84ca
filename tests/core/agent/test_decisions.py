import contextlib
import itertools
import sqlite3
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from gymnasium import spaces as gym
from hypothesis import given, strategies as st

from relayrl_core import (
    LOCAL_WIRE,
    Agent,
    Experience,
    FrameError,
    InputError,
    RunFolder,
    load_model,
    read_progress,
    read_trajectories,
)
from relayrl_core.builtin.live.decisions.ledger import Ledger
from relayrl_core.builtin.live.link.payloads import Schema, experience_message, read_experience
from relayrl_core.builtin.live.tables import RewardsConfig
from tests.links import started
from tests.plugins.algo_sac.stock import CHOICE, make_batch
from tests.processes import environment, free_port, wait_for, write_config
from tests.tasks import linear_onnx

SEEN = np.ones(4, np.float32)
SPACES = {"observation": {"type": "Box", "shape": [4]}, "action": {"type": "Discrete", "n": 2}}
ODD = ["'; DROP TABLE decisions; --", "a/b?c#d\n", "=1+1", "\0", "\ud800", "é" * 256]


@pytest.fixture
def model():
    return load_model(linear_onnx())


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "open.sqlite", RewardsConfig(window_seconds=100, default=-1))
    yield ledger
    ledger.close()


def decide(ledger, key, made, seed=0, action=0):
    batch = make_batch(CHOICE, [1], seed=seed, episodes=np.array([made]))
    batch.actions[""][:] = action
    ledger.add(Experience({"": batch}, 1, decisions=[(key, made)]), np.ones(1, bool))


def reward(ledger, key, given, value):
    ledger.add(Experience({}, 0, rewards=[(key, given, value)]), np.ones(0, bool))


def closed(ledger, until=float("inf")):
    found = []
    while ledger.close_some(
        until, lambda batch, _: found.extend(zip(batch.episodes, batch.rewards, strict=True))
    ):
        pass
    return found


def test_rewards_come_early_twice_late_or_never(ledger):
    reward(ledger, "early", 1, 5.0)
    for made, key in enumerate(["early", "twice", "never"], 2):
        decide(ledger, key, made)
    reward(ledger, "twice", 9, 2.0)
    reward(ledger, "twice", 8, 1.0)  # It was overtaken on its way.
    assert closed(ledger, time.time() + 99) == []
    assert closed(ledger) == [(2, 5), (3, 2), (4, -1)]
    decide(ledger, "never", 4)
    for _ in range(2):
        reward(ledger, "twice", 9, 2.0)
        reward(ledger, "never", 10, 1.0)
    assert closed(ledger) == []
    assert ledger.counts == {"open_decisions": 0, "late_rewards": 1, "unmatched_rewards": 0}


def test_a_retry_replaces_a_decision_and_a_reused_key_does_not(ledger):
    for key, made, seed in [
        ("retried", 1, 0),
        ("retried", 3, 0),
        ("retried", 2, 0),
        ("reused", 4, 0),
        ("reused", 6, 1),
    ]:
        decide(ledger, key, made, seed, action=made % 3)
    for key, moment in [("retried", 9), ("reused", 5), ("reused", 7)]:
        reward(ledger, key, moment, float(moment))
    assert closed(ledger) == [(3, 9), (4, 5), (6, 7)]


def test_each_reward_finds_its_action_in_any_order_of_arrival(ledger):
    """Two processes gave one key and observation different answers, and each answer earned a reward."""
    orders = list(itertools.permutations(range(4)))
    for number, order in enumerate(orders):
        for event in order:
            if event % 2:
                reward(ledger, str(number), 10 * number + event, float(event))
            else:
                decide(ledger, str(number), 10 * number + event, action=event)
    assert sorted(closed(ledger)) == [
        (10 * n + made, made + 1) for n in range(len(orders)) for made in (0, 2)
    ]
    assert not any(ledger.counts.values())


def test_a_reward_that_overtakes_its_keys_next_decision_is_not_late(ledger):
    decide(ledger, "user", 1)
    assert closed(ledger) == [(1, -1)]
    reward(ledger, "user", 3, 5.0)
    decide(ledger, "user", 2, seed=1)
    assert closed(ledger) == [(2, 5)]
    assert not any(ledger.counts.values())


def test_a_reward_outlasts_a_long_stop(ledger, monkeypatch):
    decide(ledger, "a", 1)
    reward(ledger, "a", 2, 5.0)
    later = time.time() + 10_000
    monkeypatch.setattr(time, "time", lambda: later)
    assert closed(ledger) == [(1, 5)]


def test_ten_times_the_uses_of_a_key_take_ten_times_the_sqlite_instructions(monkeypatch):
    connect, counter = sqlite3.connect, itertools.count()

    def counting(*arguments, **named):
        database = connect(*arguments, **named)
        database.set_progress_handler(lambda: next(counter) < 0, 10)
        return database

    def cost(uses):
        with contextlib.closing(Ledger(None, RewardsConfig())) as ledger:
            before = next(counter)
            for use in range(uses):
                decide(ledger, "user", 2 * use, seed=use)
                reward(ledger, "user", 2 * use + 1, float(use))
            assert closed(ledger) == [(2 * use, use) for use in range(uses)]
            return next(counter) - before

    monkeypatch.setattr(sqlite3, "connect", counting)
    assert cost(300) < 12 * cost(30)


def spoil_a_value(data):
    return data.index(make_batch(CHOICE, [1], seed=20).observations[""].tobytes())


def spoil_a_mark(data):
    return data.rindex(b"RRL", 0, spoil_a_value(data))


def spoil_a_page(data):
    return spoil_a_value(data) // 4096 * 4096


@pytest.mark.parametrize(
    ("find", "fewest"),
    [(spoil_a_mark, 39), (spoil_a_value, 39), (spoil_a_page, 32), (lambda data: 0, 0)],
    ids=["mark", "value", "page", "header"],
)
def test_damage_is_named_and_holds_nothing_else_back(tmp_path, caplog, find, fewest):
    path, config = tmp_path / "open.sqlite", RewardsConfig()
    with contextlib.closing(Ledger(path, config)) as ledger:
        for number in range(40):
            decide(ledger, str(number), number, seed=number)
            reward(ledger, str(number), 100, float(number))
    data = bytearray(path.read_bytes())
    data[(place := find(data)) : place + 3] = bytes(3)
    path.write_bytes(data)
    with contextlib.closing(Ledger(path, config)) as ledger:
        decide(ledger, "new", 200)
        *old, new = closed(ledger)
        assert ledger.counts["open_decisions"] == 0
    assert new == (200, 0)
    assert fewest <= len(old) < 40
    assert all(number == earned for number, earned in old)
    assert str(path) in caplog.text
    assert "is damaged" in caplog.text


def test_a_damaged_reward_is_not_stored_as_another_number(tmp_path, caplog):
    path = tmp_path / "open.sqlite"
    with contextlib.closing(Ledger(path, RewardsConfig())) as ledger:
        for number, earned in enumerate((0.1, 0.7, -0.0)):
            decide(ledger, str(number), number, seed=number)
            reward(ledger, str(number), 100, earned)
    path.write_bytes(path.read_bytes().replace(struct.pack(">d", 0.7), struct.pack(">d", 70.5)))
    with contextlib.closing(Ledger(path, RewardsConfig())) as ledger:
        assert closed(ledger) == [(0, pytest.approx(0.1)), (2, 0)]
    assert "the reward for b'1' is damaged" in caplog.text


@pytest.mark.slow
def test_a_retry_gets_the_same_answer_also_after_its_reward_and_a_restart(model, tmp_path):
    config = {"run": {"out": str(tmp_path)}, "sinks": [{"name": "memory"}], "rewards": {"window_seconds": 3}}
    config["monitors"] = [{"name": "log", "file": str(tmp_path / "figures.txt")}]

    def answers(agent, mask=None):
        actions = [agent.decide(0 * SEEN, str(key), mask, deterministic=False) for key in range(40)]
        return [(action.value, pytest.approx(action.log_prob)) for action in actions]

    with Agent(config, model, action_space=gym.Discrete(2)) as agent:
        first = answers(agent)
        assert answers(agent) == first
        for key, (action, _) in enumerate(first):
            agent.reward(str(key), action)
        assert agent.get_stats()["latency_p99_seconds"] > 0
    with Agent(config, model, action_space=gym.Discrete(2)) as agent:
        assert answers(agent) == first
        assert {action for action, _ in answers(agent, mask=[1, 0])} == {0}  # That is another question.
        wait_for(lambda: agent.get_stats()["steps"] >= 40 and not agent.get_stats()["open_decisions"])
    stored = [(t.actions[0], t.rewards[0]) for own in agent.get_trajectory_memory().values() for t in own]
    assert {action for action, _ in first} == {0, 1}
    assert sorted(stored) == sorted([(action, action) for action, _ in first] + [(0, 0)] * 40)


@pytest.mark.slow
def test_without_a_folder_a_killed_program_finds_its_decisions_again(tmp_path):
    (tmp_path / "model.onnx").write_bytes(linear_onnx())
    (tmp_path / "shop.py").write_text("""
import os, sys, time, relayrl_core
config = {"sinks": [{"name": "arrow", "directory": "log"}], "rewards": {"window_seconds": 1}}
with relayrl_core.Agent(config, "model.onnx") as agent:
    for n in range(20):
        agent.decide([n, 0, 0, 0], str(n)) if sys.argv[1] == "decide" else agent.reward(str(n), n)
    while agent.get_stats()["open_decisions"] != (20 if sys.argv[1] == "decide" else 0):
        time.sleep(0.01)
    os.kill(os.getpid(), 9)
""")
    for part in ("decide", "reward"):
        program = [sys.executable, "shop.py", part]
        assert (
            subprocess.run(program, cwd=tmp_path, env=environment(), check=False, timeout=60).returncode == -9
        )
    stored = [(each.observations[0, 0], each.rewards[0]) for each in read_trajectories(tmp_path / "log")]
    assert stored == [(n, n) for n in range(20)]


def test_a_failed_delivery_comes_again_unchanged(ledger):
    decide(ledger, "a", 1)
    with pytest.raises(ZeroDivisionError):
        ledger.close_some(float("inf"), lambda *_: 1 / 0)
    reward(ledger, "a", 2, 1.0)
    assert closed(ledger, 0) == [(1, -1)]


def test_a_reward_without_a_decision_is_counted(ledger, monkeypatch, caplog):
    reward(ledger, "typo", 1, 1.0)
    later = time.time() + 101
    monkeypatch.setattr(time, "time", lambda: later)
    closed(ledger)
    assert ledger.counts["unmatched_rewards"] == 1
    assert "Check the keys" in caplog.text


@pytest.mark.slow
def test_any_text_is_a_key_and_a_late_reward_is_reported(model, tmp_path, caplog):
    sinks = [{"name": "csv", "directory": str(tmp_path / "log")}]
    with Agent(
        {"run": {"out": str(tmp_path)}, "sinks": sinks, "rewards": {"window_seconds": 1}}, model
    ) as agent:
        for number, key in enumerate(ODD):
            agent.decide(SEEN, key, tags={"text": key})
            agent.reward(key, number)
        wait_for(lambda: agent.get_stats()["steps"] == len(ODD))
        agent.reward(ODD[0], 9)
        agent.flush()
        assert agent.get_stats()["late_rewards"] == 1
        for key in ("", 17, "a" * 257):
            with pytest.raises(InputError, match="key is"):
                agent.decide(SEEN, key)
        with pytest.raises(InputError, match="finite"):
            agent.reward("a", float("nan"))
    stored = {
        each.tags["text"]: (each.rewards.tolist(), each.terminated)
        for each in read_trajectories(tmp_path / "log")
    }
    assert stored == {key: ([number], True) for number, key in enumerate(ODD)}
    assert "rewards.window_seconds" in caplog.text


@pytest.mark.slow
def test_open_decisions_survive_a_kill_and_another_process_rewards_them(tmp_path):
    (tmp_path / "model.onnx").write_bytes(linear_onnx())
    tables = {"agent": {"model": "model.onnx"}, "run": {"out": "run"}, "sinks": [{"name": "memory"}]}
    config = write_config(tmp_path / "run.toml", tables | {"rewards": {"window_seconds": 2}})
    program = (
        "import os, sys, relayrl_core; agent = relayrl_core.Agent(sys.argv[1])\n"
        "for n in range(600): agent.decide([n, 0, 0, 0], str(n))\n"
        "agent.flush(); os.kill(os.getpid(), 9)"
    )
    assert (
        subprocess.run([sys.executable, "-c", program, config], env=environment(), check=False).returncode
        == -9
    )
    with Agent(config) as agent:
        for number in range(0, 600, 3):
            agent.reward(str(number), 1)
        wait_for(lambda: agent.get_stats()["steps"] == 600)
        (stored,) = agent.get_trajectory_memory().values()
    assert [(each.observations[0, 0], each.rewards[0]) for each in stored] == [
        (n, n % 3 == 0) for n in range(600)
    ]


def test_with_only_a_memory_sink_they_close_at_shutdown(model):
    with Agent({"sinks": [{"name": "memory"}]}, model) as agent:
        agent.decide(SEEN, "a")
        agent.reward("a", 2)
    assert [each.rewards[0] for own in agent.get_trajectory_memory().values() for each in own] == [2]


def linked_tables(window):
    return {
        "run": {"out": "run"},
        "spaces": SPACES,
        "algorithm": {"name": "ppo", "n_steps": 64, "n_epochs": 1},
        "transport": {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"},
        "rewards": {"window_seconds": window},
        "agent": {"learn": True},
    }


@pytest.mark.slow
def test_a_server_joins_two_agents_and_never_finds_a_decision_stale(tmp_path):
    tables = linked_tables(window=3)
    own = write_config(tmp_path / "agent.toml", tables)
    config = write_config(
        tmp_path / "server.toml", tables | {"sinks": [{"name": "arrow", "directory": "log"}]}
    )
    with started("serve", "training", config, log=tmp_path / "errors") as server:
        with Agent(own) as first, Agent(own) as second:
            assert len({second.decide(SEEN, "is retried").value for _ in range(20)}) == 1
            for number in range(639):
                first.decide(SEEN, str(number))
                second.reward(str(number), 0.5)
            wait_for(
                lambda: first.get_stats()["model_version"] > 1 and first.get_stats()["open_decisions"] == 0
            )
        server.terminate()
        server.wait(30)
    stored = list(read_trajectories(tmp_path / "log"))
    assert (len(stored), sum(each.rewards[0] for each in stored)) == (640, 639 / 2)
    assert {each.versions[0] for each in stored} == {0}
    assert {row["stale_steps"] for row in read_progress(tmp_path / "run/progress.csv")} == {"0"}


@pytest.mark.slow
def test_a_server_finds_pinned_decisions_stale_even_if_the_model_was_its_own(tmp_path):
    tables = linked_tables(window=0.1)
    config = write_config(tmp_path / "server.toml", tables)
    with started("serve", "training", config, log=tmp_path / "errors") as server:
        with Agent(config) as agent:
            first = agent.decide(SEEN, "first")
            agent.pin(tmp_path / "run/model")
            assert (agent.decide(SEEN, "pinned").output == first.output).all()
            agent.unpin()
            for number in range(70):
                agent.decide(SEEN, str(number))
            wait_for(lambda: (now := agent.get_stats())["model_version"] and not now["open_decisions"])
        server.terminate()
        server.wait(30)
    assert RunFolder(tmp_path / "run").read_header().counters["stale_steps"] == 1


@pytest.mark.slow
def test_learning_nothing_is_said(tmp_path, capfd):
    tables = {"run": {"out": str(tmp_path)}, "spaces": SPACES, "algorithm": {"name": "ppo", "n_steps": 64}}
    with Agent(tables | {"agent": {"learn": True}}) as agent:
        actor = agent.new_actor(deterministic=True)
        for _ in range(300):
            actor.request_action(SEEN)
    assert "algorithm.max_version_lag" in capfd.readouterr().err


JSON = st.recursive(st.integers() | st.floats() | st.text(max_size=2) | st.none(), st.lists, max_leaves=4)


@pytest.mark.slow
@given(st.sampled_from(["decisions", "rewards", "pinned"]), JSON)
def test_a_frame_with_decisions_is_version_2_and_is_checked(name, value):
    batch = make_batch(CHOICE, [1])
    message = experience_message(Experience({"p": batch}, 1, decisions=[("a", 1)], rewards=[("b", 2, 3.0)]))
    assert LOCAL_WIRE.encode(message)[:4] == b"RRL\2"
    message.fields[name] = value
    try:
        found = read_experience(LOCAL_WIRE.decode(LOCAL_WIRE.encode(message)), {"p": Schema(batch.spaces, 0)})
    except FrameError:
        return
    assert len(found.decisions) == 1 and set(found.pinned) <= {0}
    assert all(isinstance(key, str) and np.isfinite(earned) for key, _, earned in found.rewards)


def test_spaces_are_read_from_the_config(tmp_path):
    parts = {"b": {"type": "Box", "low": [0, 1], "high": 2}, "a": {"type": "MultiDiscrete", "nvec": [2, 3]}}
    spaces = {"observation": {"type": "Dict", "spaces": parts}, "action": {"type": "MultiBinary", "n": 2}}
    with Agent({"spaces": spaces, "sinks": [{"name": "memory"}]}) as agent:
        agent.new_actor().record({"a": [1, 2], "b": [0, 1]}, [1, 0])
    ((stored,),) = agent.get_trajectory_memory().values()
    assert stored.spaces.observation == gym.Dict(
        a=gym.MultiDiscrete([2, 3]), b=gym.Box(np.float32([0, 1]), 2)
    )
    for wrong, words in [
        ({"type": "box"}, "Box, Discrete"),
        ({"type": "Box"}, "needs shape"),
        ({"type": "Discrete", "n": 0}, "no such"),
    ]:
        with pytest.raises(InputError, match=f"spaces.action.*{words}"):
            Agent({"spaces": spaces | {"action": wrong}})
