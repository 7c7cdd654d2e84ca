"""Records what an application leaves on disk: experience in its queue, and decisions that are still open."""

import contextlib
import shutil
import sqlite3
import time
from pathlib import Path
from unittest import mock

import numpy as np

from relayrl_core import Agent
from tests.processes import free_port, wait_for
from tests.release import stored
from tests.release.tasks import Noise


def _step(name, seen, mask, action, reward):
    """A trajectory's fields, from what the application itself saw."""
    return {
        "tags": {"name": name},
        "observations": seen[None],
        "masks": mask[None].astype(bool),
        "actions": np.int64([action.value]),
        "log_probs": np.float32([action.log_prob]),
        "rewards": np.float32([reward]),
        "terminated": True,
    }


def _decide(agent, key, seed, reward):
    seen, info = Noise(masked=True).reset(seed=seed)
    action = agent.decide(seen, key, info["action_mask"], {"name": key}, deterministic=False)
    return _step(key, seen, info["action_mask"], action, reward)


def _play(agent, name, length, truncated):
    env, actor, steps = Noise(masked=True), agent.new_actor(tags={"name": name}), []
    for number in range(length):
        seen, info = env.reset(seed=10 * length + number)
        action = actor.request_action(seen, info["action_mask"], number / 4)
        steps.append(_step(name, seen, info["action_mask"], action, (number + 1) / 4))
    final = env.reset(seed=length)[0] if truncated else None
    actor.flag_last_action(length / 4, truncated, final)
    arrays = [key for key, value in steps[0].items() if isinstance(value, np.ndarray)]
    ending = {"terminated": not truncated, "truncated": truncated, "final_observation": final}
    return steps[0] | {key: np.concatenate([step[key] for step in steps]) for key in arrays} | ending


def _frames_in(folder):
    (file,) = shutil.copytree(folder, Path("look"), dirs_exist_ok=True).glob("*.queue")
    with contextlib.closing(sqlite3.connect(file)) as database:
        return b"".join(frame for (frame,) in database.execute("SELECT frame FROM frames"))


def record_queue(run, target):
    """The server never answers. The folder is copied while the agent has it open, as a kill would leave it."""
    table = {"model": run, "learn": True, "queue_directory": "queue", "send_seconds": 600}
    transport = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 1}
    with Agent({"agent": table, "transport": transport}) as agent:
        waiting = [_play(agent, "ended", 3, False), _play(agent, "cut off", 4, True)]
        waiting += [_decide(agent, "clicked", 1, 2.5), _decide(agent, "ignored", 2, stored.DEFAULT_REWARD)]
        agent.reward("clicked", 2.5)
        wait_for(lambda: b'"rewards":[["clicked"' in _frames_in(Path("queue")))
        shutil.copytree("queue", target / "queue", ignore=shutil.ignore_patterns("*.lock"))
    stored.save(target / "expected" / "queue.npz", waiting)


def record_decisions(run, target):
    """The clock is set back, so that every window has ended wherever the file is opened later."""
    now, back = time.time, time.time() - 1_700_000_000

    def open_agent(window):
        return Agent(stored.deciding(run, Path("decisions"), window))

    with mock.patch.multiple(time, time=lambda: now() - back, time_ns=lambda: int((now() - back) * 1e9)):
        with open_agent(0.05) as agent:
            _decide(agent, "closed", 1, 0.0)
            wait_for(agent.get_trajectory_memory)
        with open_agent(600) as agent:
            _decide(agent, "retried", 2, 0.0)
            agent.flush()
            later = {"retried": 3.0, "corrected": -2.0, "waiting": 0.5}
            rewards = later | {"rewarded": 1.5, "ignored": stored.DEFAULT_REWARD}
            closed = [_decide(agent, key, seed, rewards[key]) for seed, key in enumerate(rewards, 2)]
            agent.reward("rewarded", 1.5)
            agent.reward("corrected", 9.0)
    shutil.copytree("decisions", target / "decisions", ignore=shutil.ignore_patterns("*.lock"))
    stored.save(target / "expected" / "decisions.npz", {"rewards": later, "trajectories": closed})
