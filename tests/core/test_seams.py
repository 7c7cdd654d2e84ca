"""Where the kernel meets its plugins: their tables and callbacks, an agent's restart, and the pool on the link."""

import attrs
import numpy as np
import pytest
from gymnasium import spaces as gym

from relayrl_core import (
    Agent,
    Callback,
    ConfigError,
    FrameError,
    InputError,
    Offer,
    Opposed,
    RelayError,
    Spaces,
    Table,
    Task,
    check,
    load_model,
    registry,
    train,
)
from relayrl_core.builtin.live.link.payloads import Schema, experience_message, model_message
from relayrl_core.builtin.live.link.receiver import Receiver
from relayrl_core.builtin.live.link.sender import Sender, Terms
from tests.links import experience
from tests.processes import environment, free_port, install_plugin, relayrl_json, write_config
from tests.tasks import linear_onnx, small_run

SPACES = Spaces(gym.Box(-1, 1, (2,)), gym.Discrete(2))
TASK = Task.of_one(SPACES).to_json()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(small_run(128), tmp_path_factory.mktemp("run")).model


def change_offer(monkeypatch, name, change):
    """The algorithm called `name` then builds `change(learner)`."""
    offer = registry().choose("algorithm", name)
    changed = Offer(name, offer.config, lambda config, context: change(offer.build(config, context)))
    entries = [attrs.evolve(e, offer=changed) if e.offer is offer else e for e in registry().entries]
    monkeypatch.setattr(registry(), "entries", entries)


def test_a_faulty_table_stops_only_its_own_plugin(tmp_path):
    header = "import attrs\nfrom relayrl_core import Table, hookimpl\nKeys = attrs.make_class('Keys', ['needed'])\n"
    for name, table in {"required": "Table('mine', Keys)", "bare": "Keys"}.items():
        install_plugin(tmp_path, name, f"{header}@hookimpl\ndef relayrl_tables():\n    return [{table}]\n")
    env = environment(tmp_path)
    failures = {row["name"]: row["error"] for row in relayrl_json("plugins", env=env) if "error" in row}
    assert "optional=True" in failures["required"] and "a list of Table" in failures["bare"]
    assert relayrl_json("check", write_config(tmp_path / "run.toml", {"agent": {"routers": 2}}), env=env)


def test_an_optional_table_without_values_stays_switched_on_in_a_stored_config(monkeypatch):
    @attrs.frozen
    class Keys:
        seconds: float | None = None

    monkeypatch.setattr(registry(), "tables", [*registry().tables, Table("mine", Keys, optional=True)])
    assert check(small_run(mine={}))["mine"] == {}
    assert "mine" not in check(small_run())


def test_what_a_callback_returns_does_not_stop_the_run(tmp_path, monkeypatch):
    class Counting(Callback):
        def on_report(self, report):
            return 0

    monkeypatch.setattr(registry().hook, "relayrl_callbacks", lambda run: [[Counting()]])
    assert train(small_run(1024), tmp_path).steps >= 1024


def test_a_model_that_cannot_be_saved_is_a_failure_of_the_run_and_not_bad_input(tmp_path, monkeypatch):
    def ruin(learner):
        learn, models = learner.learn, learner.models

        def learn_and_ruin(*arguments):
            learner.models = lambda: {n: attrs.evolve(m, data=b"ruined") for n, m in models().items()}
            return learn(*arguments)

        learner.learn = learn_and_ruin
        return learner

    change_offer(monkeypatch, "ppo", ruin)
    with pytest.raises(RelayError, match=r"cannot be saved.*The last checkpoint stays") as caught:
        train(small_run(128, env={"vector": False}), tmp_path)
    assert not isinstance(caught.value, InputError)
    assert load_model(tmp_path).origin["steps"] == 0


def test_a_restart_with_a_bad_link_to_the_inference_server_leaves_the_agent_running(tmp_path):
    remote = {
        "agent": {"inference": "server"},
        "transport": {"name": "zmq", "inference_address": f"tcp://127.0.0.1:{free_port()}"},
        "codecs": [{"name": "encrypt", "key": {"file": str(tmp_path / "missing.key")}}],
    }
    with Agent(model=load_model(linear_onnx())) as agent:
        actor = agent.new_actor()
        with pytest.raises(ConfigError, match=r"missing\.key"):
            agent.restart(remote)
        assert actor.request_action(np.float32([1, 2, 3, 4])).value.tolist() == [1, 2]


def test_a_restart_that_begins_to_learn_takes_the_spaces_from_the_model(trained):
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}
    with Agent({"agent": {"model": trained}}) as agent:
        actor = agent.new_actor()
        agent.restart({"agent": {"model": trained, "learn": True}, "transport": link})
        assert agent.get_config()["agent"]["learn"] and agent.get_model_version(actor) >= 0


def test_an_actor_that_learns_from_scratch_updates_the_learner_that_it_keeps(monkeypatch):
    asked = []

    def spy(learner):
        learn_ahead = learner.learn_ahead
        learner.learn_ahead = lambda *arguments: asked.append(learner) or learn_ahead(*arguments)
        built.append(learner)
        return learner

    built = []
    change_offer(monkeypatch, "dqn", spy)
    with Agent(model=load_model(linear_onnx(), action_space=gym.Discrete(2))) as agent:
        actor = agent.new_actor()
        actor.set_env("CartPole-v1")
        actor.run_env_with({"name": "dqn", "network": {"hidden": [8]}}, 40)
    assert len(built) == 2 and set(asked) == {built[1]}


def test_an_opponent_keeps_the_environments_own_metrics():
    class Game:
        task = Task({"left": SPACES, "right": SPACES})

        def take_metrics(self):
            return {"info.moves": [7.0]}

    opposed = Opposed.by(Game(), None, None, 0)
    opposed.results += [1.0, -1.0]
    assert opposed.take_metrics() == {"info.moves": [7.0], "win_rate": [1.0, 0.0]}


def linked(pool):
    """A collector's sender, the learner's receiver, and the terms of a learner whose pool has two members."""
    sender = Sender("collector", {"task": TASK, "paced": True}, pool)
    receiver = Receiver(TASK, {"default": Schema(SPACES, 0)}, lambda _: None)
    terms = Terms(
        run="run",
        lineage="run",
        seed_refusal="",
        counts={},
        pool=[0, 100],
        version=0,
        steps=8,
        ahead=1,
        limit=1 << 20,
        own_steps=0,
        progress=0.0,
        on_policy=True,
        draining=False,
        untrained=False,
    )
    return sender, receiver, terms


def test_a_lost_member_of_the_pool_is_asked_for_again_while_batches_flow(trained):
    pool, models, lost = {}, {"default": load_model(trained)}, []
    sender, receiver, terms = linked(pool)
    for tick in range(300):
        now = tick / 100
        if sender.has_room:
            sender.add(experience_message(experience(SPACES, episode=tick)))
        for message in sender.outgoing(now):
            receiver.receive(b"", message, now)
        for _, answer in receiver.answers(terms):
            if answer == 100 and not lost:
                lost.append(answer)
            elif isinstance(answer, int):
                sender.receive(model_message(models, "run", answer, "member"), now)
            else:
                sender.receive(answer or model_message(models, "run", 0), now)
    assert lost and sender.acked > 250 and list(pool) == [0, 100]


def test_a_ping_for_a_member_that_is_no_whole_number_is_refused():
    sender, receiver, terms = linked({})
    receiver.receive(b"", *sender.outgoing(0), 0)
    ((_, status),) = receiver.answers(terms)
    sender.receive(status, 0)
    (ping,) = sender.outgoing(0)
    ping.fields["member"] = 0.0
    with pytest.raises(FrameError, match="member"):
        receiver.receive(b"", ping, 0)
    assert [answer.kind for _, answer in receiver.answers(terms)] == ["status"]
