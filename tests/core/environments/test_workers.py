import contextlib
import datetime
import subprocess

import attrs
import numpy as np
import psutil
import pytest

from relayrl_core import Agent, ConfigError, RelayError, check_config, open_environment, read_document, train
from tests.processes import COMMAND, environment, relayrl, wait_for, write_config
from tests.tasks import Counter, small_run

SIMULATORS = """
import os, pathlib, time
import numpy as np
from tests.tasks import Counter

class Faulty(Counter):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        if self.fault == "raise":
            raise ZeroDivisionError("the solver diverged")
        if self.fault == "fork" and not os.fork():
            while os.path.exists(__file__):  # Holds the worker's pipe open.
                time.sleep(0.05)
        os._exit(0 if self.fault == "leave" else 3)

class Meeting(Counter):
    '''A step ends only once `size` processes are within theirs.'''
    def __init__(self, folder, size):
        super().__init__()
        self.folder, self.size = pathlib.Path(folder), size

    def step(self, action):
        (self.folder / f"{os.getpid()}.stepping").touch()
        while len(list(self.folder.glob("*.stepping"))) < self.size:
            time.sleep(0.01)
        return super().step(action)

    def close(self):
        (self.folder / f"{os.getpid()}.closed").touch()

class SometimesMasked(Counter):
    def step(self, action):
        observation, reward, _, _, _ = super().step(action)
        mask = {"action_mask": np.array([1, 0])} if self.np_random.random() < 0.3 else {}
        return observation, reward, self.np_random.random() < 0.2, self.np_random.random() < 0.1, mask
"""
ZEROS = {"agent": {"": np.zeros(2, np.int64)}}


@pytest.fixture
def simulators(tmp_path):
    (file := tmp_path / "simulators.py").write_text(SIMULATORS)
    yield file
    file.unlink(missing_ok=True)


def opened(**table):
    return contextlib.closing(open_environment(check_config(read_document({"env": table}))))


def play(table):
    """Twelve steps of five copies, each taking its last allowed option, as plain dicts."""
    with opened(**table, count=5) as env:
        views = env.reset([11, 12, 13, 14, 15])
        record = [env.task.to_json(), {agent: attrs.asdict(view) for agent, view in views.items()}]
        for time in range(12):
            actions = {}
            for agent, spaces in env.task.agents.items():
                column = spaces.actions.zeros(5)[""]
                if (masks := views[agent].masks) is not None:
                    column[:] = masks.shape[1] - 1 - masks[:, ::-1].argmax(axis=1)
                else:
                    column.T[:] = (np.arange(5) + time) % 2
                actions[agent] = {"": column}
            outcomes = env.step(actions)
            views = {agent: outcome.following for agent, outcome in outcomes.items()}
            for outcome in outcomes.values():  # Of an info, a worker sends only the keys that are reported.
                outcome.infos = {n: info.get("is_success") for n, info in (outcome.infos or {}).items()}
            record.append({agent: attrs.asdict(outcome) for agent, outcome in outcomes.items()})
        return record


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        {"id": "CartPole-v1", "vector": False},
        {"id": "{}:SometimesMasked"},
        {"name": "pettingzoo", "id": "tests.teams:Relay", "kwargs": {"leaving": "dropped"}},
        {"name": "pettingzoo", "id": "tests.teams:Fenced"},
    ],
)
def test_workers_give_the_steps_of_one_process(table, simulators):
    table = table | {"id": table["id"].format(simulators)}
    np.testing.assert_equal(play(table | {"workers": 2}), play(table))


@pytest.mark.slow
def test_workers_step_at_the_same_time_and_close_their_copies(simulators, tmp_path):
    kwargs = {"folder": str(tmp_path), "size": 2}
    with opened(id=f"{simulators}:Meeting", kwargs=kwargs, count=2, workers=3) as env:
        env.reset([0, 1])
        assert env.step(ZEROS)["agent"].rewards.tolist() == [1, 1]
    pids = [int(file.stem) for file in tmp_path.glob("*.closed")]
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raise", "the solver diverged"), ("die", "status 3"), ("leave", "status 0"), ("fork", "status 3")],
)
def test_a_failing_worker_raises_its_cause(simulators, fault, cause):
    with opened(id=f"{simulators}:Faulty", kwargs={"fault": fault}, count=2, workers=1) as env:
        env.reset([0, 1])
        with pytest.raises(RelayError, match=cause):
            env.step(ZEROS)
        simulators.unlink()


def test_a_config_error_in_a_worker_exits_2_before_the_folder_is_made(tmp_path):
    config = write_config(tmp_path / "run.toml", small_run(env={"workers": 1, "kwargs": {"wings": 2}}))
    done = relayrl("train", config, "--out", tmp_path / "run", status=2)
    assert "run.toml: env" in done.stderr and "wings" in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_busy_worker_does_not_outlive_a_killed_parent(simulators, tmp_path):
    table = {"id": f"{simulators}:Meeting", "kwargs": {"folder": str(tmp_path), "size": 2}, "workers": 1}
    config = write_config(tmp_path / "run.toml", small_run(env=table))
    with subprocess.Popen(
        [*COMMAND, "train", config, "--out", tmp_path / "run"], env=environment()
    ) as parent:
        try:
            worker = psutil.Process(int(wait_for(lambda: next(tmp_path.glob("*.stepping"), None), 200).stem))
        finally:
            parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_training_gives_the_same_model_and_an_actor_can_use_workers(tmp_path):
    models = [
        train(small_run(env={"vector": False, "workers": workers}), tmp_path / str(workers)).model
        for workers in (0, 2)
    ]
    assert (models[0] / "model.onnx").read_bytes() == (models[1] / "model.onnx").read_bytes()
    before = set(psutil.Process().children())
    with Agent(model=models[1]) as agent:
        actor = agent.new_actor()
        actor.set_env({"id": "CartPole-v1", "count": 2, "workers": 1})
        (worker,) = set(psutil.Process().children()) - before
        assert actor.run_env_eval(3).episodes == 3
    assert not worker.is_running()


def test_what_cannot_reach_a_worker_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"function cannot be sent to env\.workers"):
        train(small_run(env={"workers": 1}), tmp_path / "run", env=Counter)
    with pytest.raises(ConfigError, match=r"env.*(sent|kwargs)"):
        opened(id="CartPole-v1", workers=1, kwargs={"day": datetime.date(2020, 1, 1)})
