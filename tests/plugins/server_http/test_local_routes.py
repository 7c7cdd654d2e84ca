"""`GET /v1/policy` and `POST /v1/steps`, as a client in any language sees them."""

import concurrent.futures
import resource
import uuid

import numpy as np
import onnxruntime
import pytest

from relayrl_core import ConfigError, RunFolder, check_config, load_model, read_document, read_trajectories
from tests.processes import free_port, wait_for, write_config
from tests.web import Client, serving

BOX = {"type": "Box", "low": -1, "high": 1, "shape": [2]}
CHOICE = {"type": "Discrete", "n": 3}
TABLES = {
    "run": {"out": "run"},
    "spaces": {
        "observation": {"type": "Dict", "spaces": {"kind": CHOICE, "place": BOX}},
        "action": {"type": "Dict", "spaces": {"gear": CHOICE, "push": BOX}},
    },
    "algorithm": {"name": "ppo", "n_steps": 16, "batch_size": 16, "n_epochs": 1, "network": {"hidden": [8]}},
    "env": {"count": 1},
    "sinks": [{"name": "arrow", "directory": "log"}],
    "server": {"allowed_origins": ["https://game.example"]},
}
pytestmark = pytest.mark.slow


class Served:
    def __init__(self, folder, process, client):
        self.folder, self.process, self.client, self.steps = folder, process, client, 0

    def trajectory(self, steps=2):
        """A sound one of the present policy: gear 1, and half a deviation above the mean push."""
        policy = self.client("GET /v1/policy")[1]
        session = onnxruntime.InferenceSession(self.client("GET /v1/model")[1])
        seen = {"input.kind": np.array([2]), "input.place": np.float32([[0.5, -0.5]])}
        logits, means, log_stds = np.split(session.run(["distribution"], seen)[0][0].astype(float), [3, 5])
        push = means + 0.5 * np.exp(log_stds)
        log_prob = logits[1] - np.log(np.exp(logits).sum()) - 0.25 - log_stds.sum() - np.log(2 * np.pi)
        return {
            "actor": 0,
            "episode": 0,
            "first_step": 0,
            "model": policy["model"],
            "version": policy["version"],
            "observations": [[2, 0.5, -0.5]] * steps,
            "actions": [[1, *push.clip(-1, 1)]] * steps,
            "samples": [[1, *push]] * steps,
            "log_probs": [log_prob] * steps,
            "rewards": [1] * steps,
            "terminated": True,
        }

    def stored(self):
        log = self.folder / "log"
        return sum(map(len, read_trajectories(log))) if any(log.glob("*")) else 0


def upload(*trajectories):
    return {"client": uuid.uuid4().hex, "number": 1, "trajectories": trajectories}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """At its end, the learner must have got exactly the `steps` that the tests have had accepted."""
    folder = tmp_path_factory.mktemp("local")
    with serving(write_config(folder / "run.toml", TABLES), port := free_port()) as (server, client):
        yield (served := Served(folder, server, client))
        assert client("GET /v1/status")[1]["decisions"] == served.steps
        client("GET /v1/policy")
        with concurrent.futures.ThreadPoolExecutor() as pool:
            waiting = Client(port)
            waiting("GET /healthz")
            answer = pool.submit(waiting, "GET /v1/policy?wait=60", **held(client))
            client("GET /healthz")
            server.terminate()
            assert server.wait(60) == 0
            assert answer.result()[0] in (304, None)
    assert "Traceback" not in (folder / "errors").read_text()
    counters = RunFolder(folder / "run").read_header().counters
    assert (counters["steps"], served.stored()) == (served.steps, served.steps)


def held(client):
    return {"If-None-Match": client.answer.getheader("etag")}


def test_a_request_waits_for_the_policy_that_an_upload_brings_and_a_repeat_changes_nothing(served):
    client, body = served.client, upload(served.trajectory(16))
    version, tag = client("GET /v1/policy")[1]["version"], held(client)
    assert client("GET /v1/policy?wait=0.01", **tag)[0] == 304
    assert client("GET /v1/policy?wait=61") == (
        422,
        {"detail": "wait: Input should be less than or equal to 60."},
    )
    with concurrent.futures.ThreadPoolExecutor() as pool:
        newer = pool.submit(Client(client.connection.port), "GET /v1/policy?wait=50", **tag)
        assert client("POST /v1/steps", body)[0] == 200
        served.steps += 16
        assert served.stored() == served.steps  # They are on disk before the answer.
        assert newer.result()[1]["version"] == version + 1
    body["trajectories"][0]["episode"] = 1  # The number alone makes it a repeat.
    assert client("POST /v1/steps", body) == (200, {"version": version + 1})
    assert served.stored() == served.steps


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("observations", [[2, 0.5, -0.5]], "1 rows"),
        ("observations", [[2, 0.5]] * 2, "3 numbers"),
        ("observations", [[3, 0, 0]] * 2, "observation.kind is outside its space"),
        ("observations", [[0.5, 0, 0]] * 2, "observation.kind holds 0.5"),
        ("observations", [[0, float("nan"), 0]] * 2, "finite"),
        ("observations", [[0, 1e39, 0]] * 2, "less than"),
        ("observations", [[0, "1", 0]] * 2, "valid number"),
        ("final_observation", [0], "3 numbers"),
        ("actions", [[3, 0, 0]] * 2, "action.gear is outside its space"),
        ("actions", [[1, 1.5, 0]] * 2, "action.push is outside its space"),
        ("masks", [[0, 0, 0]] * 2, "allows nothing"),
        ("masks", [[1, 1]] * 2, "3 numbers"),
        ("final_mask", [1], "3 numbers"),
        ("samples", [[2, 0, 0]] * 2, "not that of its action"),
        ("log_probs", [-30, -30], "but version"),
        ("log_probs", None, "missing"),
        ("carries", [[0], [0]], "or neither"),
        ("rewards", [], "at least 1"),
        ("rewards", [0, float("inf")], "finite"),
        ("version", -1, "greater than"),
        ("model", "f" * 16, "pattern"),
        ("episode", 2**63, "less than"),
        ("reward", 1, "Extra"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_trajectory_is_refused_with_its_field_and_nothing_of_its_upload_is_kept(
    served, field, value, words
):
    good = served.trajectory()
    status, answer = served.client("POST /v1/steps", upload(good, good | {"episode": 1, field: value}))
    assert status == 422
    assert "trajectories.1." in answer["detail"] and field in answer["detail"] and words in answer["detail"]
    assert served.stored() == served.steps


def test_other_faults_and_limits(served):
    client, good = served.client, served.trajectory()
    for body, status, words in [
        (
            upload(good | {"masks": [[1, 0, 1]] * 2}),
            422,
            "trajectories.0.actions: an action is one that its mask",
        ),
        (upload(good | {"carries": [[0], [0]], "final_carry": [0]}), 422, "trajectories.0.carries"),
        (upload(good | {"model": "1" * 16, "log_probs": [-1e6] * 2}), 422, "log-probability of -1e+06"),
        (upload(good) | {"client": "short"}, 422, "client"),
        (upload(good) | {"number": 0}, 422, "number"),
        (upload(), 422, "trajectories"),
        (upload(good | {"rewards": [0] * 10_001}), 413, "max_steps"),
    ]:
        found, answer = client("POST /v1/steps", body)
        assert (found, words in answer["detail"]) == (status, True), answer
    assert served.stored() == served.steps
    described = client("GET /openapi.json")[1]
    assert "/v1/policy" in described["paths"] and "Trajectory" in described["components"]["schemas"]


def test_an_upload_that_the_disk_refused_is_stored_once_when_it_comes_again(served):
    client, good = served.client, served.trajectory()
    body = upload(good, good | {"episode": 1, "samples": None, "log_probs": None})
    assert client("POST /v1/steps", upload(good))[0] == 200
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (1, -1))
    try:
        assert [client("POST /v1/steps", body)[0] for _ in range(2)] == [503, 503]
    finally:
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    wait_for(lambda: client("POST /v1/steps", body)[0] == 200)
    served.steps += 6
    assert served.stored() == served.steps


def test_an_uploads_number_survives_a_kill(served, tmp_path):
    tables = {"run": {"out": "run"}, "agent": {"model": "model"}, "sinks": TABLES["sinks"]}
    wait_for((served.folder / "run/model/metadata.json").exists)
    load_model(served.folder / "run").save(tmp_path / "model")
    config, good = write_config(tmp_path / "run.toml", tables), served.trajectory() | {"model": "1" * 16}
    body = upload(good)
    with serving(config, port := free_port()) as (_, client):
        assert client("POST /v1/steps", body)[0] == 200
    with serving(config, port) as (_, client):
        for number in (1, 3, 2):
            later = {"number": number, "trajectories": [good | {"episode": number}]}
            assert client("POST /v1/steps", body | later)[0] == 200
    assert [each.episode for each in read_trajectories(tmp_path / "log")] == [0, 3]


def test_only_the_listed_sites_pages_may_call(served):
    client, asking = served.client, {"Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization,content-type"
    assert client("OPTIONS /v1/steps", Origin="https://game.example", **asking)[0] == 200
    assert client("GET /v1/policy", Origin="https://game.example")[0] == 200
    assert client.answer.getheader("access-control-allow-origin") == "https://game.example"
    assert client.answer.getheader("access-control-expose-headers") == "ETag"
    for origin in ("http://game.example", "https://game.example.other.example", "null"):
        assert client("OPTIONS /v1/steps", Origin=origin, **asking)[0] == 400
        status, answer = client("POST /v1/steps", upload(served.trajectory()), Origin=origin)
        assert (status, client.answer.getheader("access-control-allow-origin")) == (403, None)
        assert "server.allowed_origins" in answer["detail"]


@pytest.mark.parametrize(
    "origin", ["game.example", "https://game.example/", "https://*.example", "null", "*"]
)
def test_an_origin_that_would_match_nothing_or_everything_is_refused(origin):
    with pytest.raises(ConfigError, match="allowed_origins has"):
        check_config(read_document({"server": {"allowed_origins": [origin]}}))
