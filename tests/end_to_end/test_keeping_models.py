"""What a live learner has learned outlasts kills and restarts, and no untrained model replaces a trained one."""

import json
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

from relayrl_core import Agent, Checkpoint, ConfigError, RelayError, load_model, train
from tests.links import started
from tests.processes import environment, free_port, wait_for, write_config
from tests.tasks import Counter

PPO = {"name": "ppo", "n_steps": 16, "n_epochs": 2, "network": {"hidden": [8]}}
SPACES = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}


def trained(folder, steps=256, algorithm=PPO, seed=7, **options):
    config = {"run": {"steps": steps, "seed": seed, "threads": 1}, "algorithm": algorithm}
    train(config, folder, env=Counter, **options)
    return folder


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("good"))


def play(agent, episodes):
    """Each has four steps. Returns the last action's log-probabilities, by action, which tell models apart."""
    actor = agent.new_actor(deterministic=False)
    for _ in range(episodes):
        action = [actor.request_action([1.0]) for _ in range(4)][-1]
        actor.flag_last_action(1.0)
    chance = np.exp(action.log_prob)
    return pytest.approx(chance if action.value else 1 - chance, abs=1e-6)


def chance_of(model):
    logits = load_model(model).forward([[1.0]])[0]
    return float(np.exp(logits[1] - np.logaddexp(*logits)))


def counters(run):
    return Checkpoint.read(run / "checkpoint.safetensors").counters


def with_child(run, model=None):
    return Agent(
        {"run": {"out": run, "keep": 1}, "agent": {"learn": True}, "algorithm": PPO}, model, **SPACES
    )


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 60}

    def running(self, out="run", algorithm=PPO, **tables):
        """The server is killed when the block ends."""
        tables |= {"run": {"out": out, "keep": 1}, "algorithm": algorithm, "transport": self.link}
        config = write_config(self.folder / "c.toml", tables)
        return started("serve", "training", config, "--resume", log=self.folder / "log")

    def agent(self, model=None):
        return Agent({"agent": {"learn": True}, "transport": self.link}, model, **SPACES)


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


@pytest.mark.slow
def test_short_runs_from_one_first_model_add_up_and_another_model_is_refused(good, tmp_path):
    run, other = tmp_path / "run", trained(tmp_path / "other", seed=8)
    for model, updates in ((good, 0), (good, 1), (run, 1)):
        with with_child(run, model) as agent:
            wait_for(lambda: agent._state.outputs.learner.version >= 0)
            play(agent, 2)
        assert (counters(run)["updates"], counters(run)["stale_steps"]) == (updates, 0)
    with pytest.raises(ConfigError, match="choose another folder"):
        with_child(run, other)
    with with_child(tmp_path / "next", other) as agent:
        play(agent, 1)
        agent.flush()
    assert load_model(tmp_path / "next").id == load_model(other).id


@pytest.mark.slow
def test_a_run_that_has_learned_nothing_takes_the_given_model(good, tmp_path):
    for model in (None, good):
        with with_child(tmp_path, model) as agent:
            play(agent, 1)
            agent.flush()
    assert load_model(tmp_path).id == load_model(good).id


@pytest.mark.slow
def test_a_program_that_is_killed_with_its_learner_keeps_its_update_and_its_rollout(tmp_path):
    program = f"""
import sys
from tests.end_to_end.test_keeping_models import play, with_child
agent = with_child({str(tmp_path)!r})
for episodes in (4, 3):
    play(agent, episodes)
    agent.flush()
sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, env=environment()
    ) as process:
        try:
            wait_for(lambda: (tmp_path / "model").exists() and counters(tmp_path)["steps"] == 28)
        finally:
            for each in [*(parent := psutil.Process(process.pid)).children(), parent]:
                each.kill()
    assert counters(tmp_path)["updates"] == 1
    with with_child(tmp_path) as agent:
        wait_for(lambda: agent._state.outputs.learner.version >= 0)
        play(agent, 1)
    assert counters(tmp_path)["updates"] == 2
    assert not (tmp_path / "earlier").exists()  # No timed save has entered the history.


@pytest.mark.slow
def test_a_fresh_server_starts_from_the_given_model_and_the_next_from_what_that_learned(
    server, good, tmp_path
):
    with server.agent(good) as agent:
        play(agent, 3)  # These wait for the server, and must not reach it before the model does.
        with server.running():
            agent.flush()
            assert play(agent, 1) == chance_of(good)
            wait_for(lambda: (tmp_path / "run/model").exists() and counters(tmp_path / "run")["updates"])
            # The model is written after the checkpoint, and the kill must not come between the two.
            wait_for(lambda: load_model(tmp_path / "run").origin["version"] == 2)
            wait_for(lambda: agent.get_stats()["model_version"] == 2)
        with server.running("second"):
            assert play(agent, 1) == chance_of(tmp_path / "run")
            agent.flush()
            wait_for(lambda: load_model(tmp_path / "second").id == load_model(tmp_path / "run").id)
    assert counters(tmp_path / "run")["stale_steps"] == 0


def test_a_server_starts_from_the_agent_model_of_its_own_config(server, good, tmp_path):
    given = {"learn": True, "model": str(good)}
    with server.running(agent=given), server.agent() as agent:
        assert play(agent, 1) == chance_of(good)


@pytest.mark.slow
@pytest.mark.parametrize("older", [False, True])
def test_a_server_that_would_undo_the_given_model_is_refused(server, good, tmp_path, older):
    wider = PPO | {"network": {"hidden": [9]}}
    if older:
        trained(tmp_path / "run", 32, wider)
    with server.running(algorithm=wider):
        agent = server.agent(good)
        with pytest.raises(RelayError, match="has had 32 steps" if older else "algorithm.network.hidden"):
            wait_for(lambda: play(agent, 1) != chance_of(good))
        with pytest.raises(RelayError, match="leave out model="):
            agent.shutdown()
        with server.agent() as agent:
            assert play(agent, 1) == chance_of(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("team", [False, True])
def test_a_watched_folder_is_followed_as_its_run_resumes_but_a_new_run_only_at_its_end(good, tmp_path, team):
    run, seen = shutil.copytree(good, tmp_path / "run"), []
    own = {"spaces": {"agent": tuple(SPACES.values())}} if team else {}
    with Agent({"agent": {"watch_seconds": 0}}, run, **own) as agent:

        def look(_=None):
            agent._life.reloader.poll_model()
            seen.append(play(agent, 1) == chance_of(run))

        for fresh in (False, True):
            if fresh:
                shutil.rmtree(run)
            config = {"run": {"steps": 800, "checkpoint_steps": 100}, "algorithm": PPO}
            train(config, run, resume=True, env=Counter, on_progress=look)
            assert set(seen) == {not fresh}
            look()
            assert seen[-1]
            seen.clear()


@pytest.mark.slow
@pytest.mark.parametrize("source", [".", "model"])
def test_dqn_goes_on_exploring_at_the_rate_of_the_model_that_it_starts_from(tmp_path, source):
    dqn = {"name": "dqn", "learning_starts": 8, "network": {"hidden": [8]}}
    first = trained(tmp_path / "first", 64, dqn | {"exploration_final_eps": 0.125})
    config = {"run": {"steps": 100_000, "start_from": first / source}, "algorithm": dqn}
    for _ in range(2):
        train(config, tmp_path / "next", resume=True, env=Counter, on_progress=lambda _: False)
        fields = json.loads((tmp_path / "next/model/metadata.json").read_text())
        assert 0.12 < fields["relayrl"]["epsilon"] < 0.125


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_untrained_critics_do_not_move_a_trained_actor(tmp_path, name):
    algorithm = {"name": name, "learning_starts": 8, "batch_size": 8, "network": {"hidden": [8]}}
    config = {"env": {"id": "Pendulum-v1"}, "algorithm": algorithm}
    first = train(config | {"run": {"steps": 32}}, tmp_path / "first").model
    moved = []
    for source in (first, first.parent):
        model = train(
            config | {"run": {"steps": 64, "start_from": source}}, tmp_path / f"from-{source.name}"
        ).model
        moved.append(load_model(model).id != load_model(first).id)
    assert moved == [False, True]


@pytest.mark.slow
def test_a_child_learner_takes_the_critics_of_the_run_that_it_is_given(good, tmp_path):
    with with_child(tmp_path, good) as agent:
        play(agent, 1)
        agent.flush()
    theirs, ours = (Checkpoint.read(run / "checkpoint.safetensors").state.arrays for run in (good, tmp_path))
    np.testing.assert_array_equal(ours["value.1.weight"], theirs["value.1.weight"])


@pytest.mark.slow
def test_a_restart_into_another_folder_takes_the_learned_model_along(good, tmp_path):
    with with_child(tmp_path / "first", good) as agent:
        agent.restart({"run": {"out": tmp_path / "second"}, "agent": {"learn": True}, "algorithm": PPO})
        assert play(agent, 1) == chance_of(good)
    assert chance_of(tmp_path / "second") == pytest.approx(chance_of(good), abs=1e-6)


@pytest.mark.slow
def test_an_inference_server_seeds_a_fresh_training_server_with_the_model_that_it_followed(
    server, good, tmp_path
):
    address = f"tcp://127.0.0.1:{free_port()}"
    link = server.link | {"inference_address": address}
    config = write_config(tmp_path / "inference.toml", {"agent": {"learn": True}, "transport": link})
    seen = {"type": "Box", "low": 0, "high": 1000, "shape": [1]}
    spaces = {"spaces": {"observation": seen, "action": {"type": "Discrete", "n": 2}}}
    with started("serve", "inference", config, log=tmp_path / "inference.log"):
        first = server.running("first", agent={"model": str(good), "learn": True}, **spaces)
        with (
            first,
            Agent({"agent": {"inference": "server", "deadline_seconds": 60}, "transport": link}) as agent,
        ):
            assert play(agent, 1) == chance_of(good)
        model, wanted = tmp_path / "second" / "model", pytest.approx(chance_of(good), abs=1e-6)
        with server.running("second", **spaces):
            wait_for(lambda: (model / "metadata.json").exists() and chance_of(model) == wanted)
