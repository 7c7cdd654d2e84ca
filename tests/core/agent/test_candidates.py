"""`Agent.decide` with candidates, and what is stored and sent of them."""

import attrs
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from relayrl_core import (
    LOCAL_WIRE,
    Agent,
    ConfigError,
    Experience,
    FrameError,
    InputError,
    check_config,
    load_model,
    read_document,
    read_trajectories,
    train,
)
from relayrl_core.builtin.live.link.payloads import Schema, experience_message, read_experience
from tests.decisions import decisions, learner_for
from tests.plugins.servers.test_inference import serving, zmq
from tests.processes import relayrl_json, wait_for
from tests.shops import SPACES, visit, worth

SEEN, ROWS = [1.0, 0.0], [[-1, 0, 0], [2, 0, 0], [0, 0, 0]]
MEMORY = {"sinks": [{"name": "memory"}]}


@pytest.fixture(scope="module")
def learner():
    learner, rng = learner_for(SPACES, name="bandit", epsilon=0.5), np.random.default_rng(0)
    learner.learn({"default": decisions(learner, [visit(rng) for _ in range(200)], worth, rng)}, 200, 0)
    return learner


@pytest.fixture(scope="module")
def bundle(learner, tmp_path_factory):
    return learner.models()["default"].save(tmp_path_factory.mktemp("bundle"))


def remembered(agent):
    agent.shutdown()
    return [each for own in agent.get_trajectory_memory().values() for each in own]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "candidates is missing"),
        ({"candidates": []}, "candidates has 0 rows. Give from 1 to max_candidates, 20"),
        ({"candidates": np.zeros((21, 3))}, "candidates has 21 rows"),
        ({"candidates": [[1, 2, 3], [1, 2]]}, r"candidates\[1\] has shape \(2,\)"),
        ({"candidates": [1, 2, 3]}, r"candidates\[0\] has shape \(\)"),
        ({"candidates": [[1, 2, np.nan]]}, "candidates holds a NaN"),
        ({"candidates": np.full((2, 3), np.inf, np.float32)}, "candidates holds a NaN or an infinity"),
        ({"candidates": [[1, 2, 1e60]]}, "which float32 cannot"),
        ({"candidates": np.array([[1, 2, -1e60]])}, "which float32 cannot"),
        ({"candidates": np.array([[1, -np.nan, 3]])}, "candidates holds a NaN"),
        ({"candidates": np.ones((2, 1))}, r"has shape \(1,\)"),
        ({"candidates": [[1, 2, "3"]]}, r"candidates\[0\] is not an array of numbers"),
        ({"candidates": {"a": [1, 2, 3]}}, "candidates is a dict"),
        ({"candidates": ROWS, "mask": [1, 1, 0]}, "takes no mask"),
        ({"candidates": ROWS, "observation": [1]}, r"^observation has shape \(1,\)"),
    ],
)
def test_a_bad_request_is_refused_and_nothing_is_recorded(bundle, arguments, problem):
    with Agent(MEMORY, bundle) as agent:
        with pytest.raises(InputError, match=problem):
            agent.decide(**{"observation": SEEN, "key": "bad"} | arguments)
        assert agent.decide(SEEN, "good", candidates=ROWS).value == 1
        assert len(remembered(agent)) == 1


@pytest.mark.parametrize("name", ["bandit", "ppo", "dqn"])
def test_any_form_of_the_same_request_is_drawn_with_the_probabilities_that_are_stated(learner, name):
    model = (learner if name == "bandit" else learner_for(SPACES, name=name)).models()["default"].snapshot()
    meaning = attrs.evolve(model.metadata.meaning, epsilon=0.3)
    model = attrs.evolve(model, metadata=attrs.evolve(model.metadata, meaning=meaning))
    rows = [[1.0, 0.0, 0.0], [0.98, 0.0, 1.0], [-2.0, 0.0, 0.0]]
    forms = [rows, np.array(rows), np.asfortranarray(rows, np.float32), tuple(rows)]
    with Agent(model=model) as agent:
        answers = [
            agent.decide(SEEN, "key", candidates=forms[n % 4], deterministic=False) for n in range(2000)
        ]
        best = [agent.decide(SEEN, "key", candidates=form) for form in forms]
    assert {(each.value, each.log_prob) for each in best} == {(int(best[-1].output.argmax()), None)}
    assert len({each.output.tobytes() for each in answers}) == 1
    stated = {each.value: np.exp(each.log_prob) for each in answers[:200]}
    shares = np.bincount([each.value for each in answers]) / len(answers)
    np.testing.assert_allclose(shares, [stated[n] for n in range(3)], atol=0.05)  # Over four standard errors.


def test_later_decisions_and_the_callers_own_changes_leave_a_decision_as_it_was(bundle):
    seen, rows = np.array(SEEN), np.array(ROWS, np.float32)
    with Agent(MEMORY, bundle) as agent:
        first = agent.decide(seen, "first", candidates=rows, deterministic=False)
        output, log_prob = first.output.copy(), first.log_prob
        seen *= -1
        rows += 1
        agent.decide(seen, "second", candidates=rows, deterministic=False)
        assert (first.output == output).all()
        first.output[:] = 0
        stored = remembered(agent)[0]
    assert stored.observations["candidates"].tolist() == [ROWS]
    assert stored.observations["observation"].tolist() == [SEEN]
    assert stored.log_probs[0] == pytest.approx(log_prob)


def test_any_json_is_a_decision_or_a_refusal(bundle):
    leaves = st.none() | st.booleans() | st.floats() | st.integers() | st.just("a")
    values = st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner)
    )

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(values)
    def check(candidates):
        try:
            assert agent.decide(SEEN, "key", candidates=candidates).value < len(candidates)
        except InputError as refusal:
            assert "candidates" in str(refusal)

    with Agent(model=bundle) as agent:
        check()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"max_candidates": None}, "both candidate and max_candidates"),
        ({"max_candidates": 0}, "max_candidates"),
        ({"action": {"type": "Discrete", "n": 2}}, "either action, or candidate"),
        ({"observation": None}, "observation and candidate"),
        ({"candidate": {"type": "Discrete", "n": 2}}, "candidate must be a Box"),
        (
            {"candidate": {"type": "Box", "shape": [1000]}, "max_candidates": 60_000},
            "at most 16,777,216 numbers",
        ),
    ],
)
def test_spaces_that_make_no_sense_are_refused(change, problem):
    with pytest.raises(ConfigError, match=problem):
        check_config(read_document({"spaces": {k: v for k, v in (SPACES | change).items() if v is not None}}))


def test_fixed_actions_take_no_candidates_and_candidates_no_actors(bundle):
    fixed = {"observation": SPACES["observation"], "action": {"type": "Discrete", "n": 3}}
    model = learner_for(fixed, name="bandit").models()["default"].snapshot()
    with Agent(model=model) as agent, pytest.raises(InputError, match="the actions are fixed"):
        agent.decide(SEEN, "key", candidates=ROWS)
    with Agent(model=bundle) as agent, pytest.raises(InputError, match="not for actors"):
        agent.new_actor()


def test_a_model_serves_a_larger_limit_than_it_was_trained_with(bundle):
    with Agent({"spaces": SPACES | {"max_candidates": 500}}, bundle) as agent:
        assert agent.decide(SEEN, "key", candidates=[ROWS[0]] * 400 + ROWS).value == 401


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["arrow", "csv"])
def test_open_decisions_outlive_a_restart_and_are_stored_as_they_were_asked(bundle, tmp_path, sink):
    rng, log = np.random.default_rng(0), tmp_path / "log"
    config = {"run": {"out": str(tmp_path)}, "sinks": [{"name": sink, "directory": str(log)}]}
    config["rewards"], visits = {"window_seconds": 1.5}, [visit(rng) for _ in range(20)]

    def ask(agent):
        return [
            agent.decide(seen, str(n), tags={"n": str(n)}, candidates=rows, deterministic=False)
            for n, (seen, rows) in enumerate(visits)
        ]

    with Agent(config, bundle) as agent:
        answers = ask(agent)
    with Agent(config, bundle) as agent:
        assert [each.value for each in ask(agent)] == [each.value for each in answers]  # These are retries.
        agent.reward("3", 1.0)
        agent.decide(
            visits[3][0], "3", tags={"n": "20"}, candidates=[*visits[3][1], ROWS[0]]
        )  # This is none.
        wait_for(lambda: agent.flush() or not agent.get_stats()["open_decisions"])
    stored = {int(each.tags["n"]): each for each in read_trajectories(log)}
    assert sorted(stored) == list(range(21))
    for n, ((_, rows), answer) in enumerate(zip(visits, answers, strict=True)):
        np.testing.assert_array_equal(stored[n].observations["candidates"], [rows])
        assert (stored[n].actions[0], stored[n].rewards[0]) == (answer.value, n == 3)
        assert stored[n].log_probs[0] == pytest.approx(answer.log_prob, abs=1e-5)


@pytest.mark.slow
def test_a_log_is_learned_from_and_a_model_estimated_on_it(bundle, tmp_path):
    rng, log, best = np.random.default_rng(0), tmp_path / "log", []
    config = {"run": {"out": str(tmp_path)}, "sinks": [{"name": "arrow", "directory": str(log)}]}
    with Agent(config | {"rewards": {"window_seconds": 1}}, bundle) as agent:
        for key in map(str, range(800)):
            seen, rows = visit(rng)
            agent.reward(
                key, worth(seen, rows)[agent.decide(seen, key, candidates=rows, deterministic=False).value]
            )
            best.append(worth(seen, rows).max())
        wait_for(lambda: agent.flush() or not agent.get_stats()["open_decisions"])
    for name, updates in (("bc", 100), ("bandit", 1)):
        tables = {"run": {"updates": updates}, "data": {"path": str(log)}, "algorithm": {"name": name}}
        model = train(tables, tmp_path / name).model
        assert load_model(model).act({"observation": SEEN, "candidates": ROWS}) == 1
    estimate = relayrl_json("eval", model, "--logged", log)
    logged = np.mean([each.rewards for each in read_trajectories(log)])
    assert logged < estimate["low"] < np.mean(best) < estimate["high"] and estimate["episodes"] == 800


@pytest.mark.slow
def test_an_inference_server_scores_any_number_of_candidates(bundle):
    transport, rng, model = zmq(), np.random.default_rng(0), load_model(bundle)
    with (
        serving(transport, bundle),
        Agent({"transport": transport, "agent": {"inference": "server"}}) as agent,
    ):
        for seen, rows in (visit(rng) for _ in range(5)):
            answer = agent.decide(seen, "key", candidates=rows, deterministic=False)
            np.testing.assert_allclose(
                answer.output, model.forward([{"observation": seen, "candidates": rows}])[0]
            )


def test_a_frame_holds_no_padding_and_a_malformed_one_is_refused(learner):
    rng = np.random.default_rng(0)
    batch = decisions(learner, [visit(rng, count) for count in (2, 5, 2)], worth, rng)
    schemas = {"default": Schema(batch.spaces, 0)}

    def passed(batch=batch, **changes):
        message = experience_message(Experience({"default": batch}, 3))
        assert message.arrays["0/observations/candidates"].shape == (9, 3)
        message.arrays |= {f"0/{name}": np.array(array) for name, array in changes.items()}
        return read_experience(LOCAL_WIRE.decode(LOCAL_WIRE.encode(message)), schemas).batches["default"]

    for sent, got in zip(batch.observations["candidates"], passed().observations["candidates"], strict=True):
        np.testing.assert_array_equal(sent, got)
    for changes in (
        {"counts": [2, 5, 3]},
        {"counts": [-1, 8, 2]},
        {"counts": [2**63 - 1, 2**63 - 1, 11]},
        {"actions/": [0, 0, 2]},
        {"observations/candidates": np.full((9, 3), np.nan, np.float32)},
        {"batch": attrs.evolve(batch, terminated=~batch.terminated)},
    ):
        with pytest.raises(FrameError):
            passed(**changes)
