"""`GET /v1/status`, who may see it, its page, and the same figures in the monitors."""

import json
import urllib.parse

import pytest

from tests.browser import browsing
from tests.links import started
from tests.processes import environment, free_port, relayrl, wait_for, write_config
from tests.tasks import linear_onnx
from tests.web import serving

SEEN = [0.5, 0.5]
MARKUP = "<img src=x onerror='window.hit=1'>\n&amp;"
TABLES = {
    "run": {"out": "run"},
    "spaces": {
        "observation": {"type": "Box", "low": 0, "high": 1, "shape": [2]},
        "action": {"type": "Discrete", "n": 3},
    },
    "algorithm": {"name": "ppo"},
    "rewards": {"window_seconds": 1, "default": -1},
}
CALLER, ADMIN = {"Authorization": "Bearer callers"}, {"Authorization": "Bearer operators"}


def decide(client, key, action, reward, **tags):
    body = {"observation": SEEN, "key": key, "mask": [n == action for n in range(3)], "tags": tags}
    assert client("POST /v1/decisions", body)[0] == 200
    if reward is not None:
        assert client(f"POST /v1/decisions/{key}/reward", {"reward": reward})[0] == 204


def status_once_closed(client, count):
    return wait_for(lambda: (status := client("GET /v1/status")[1])["closed"] >= count and status)


def by_tag(status):
    return {(tag["name"], tag["value"]): (tag["closed"], tag["mean_reward"]) for tag in status["tags"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("status")


@pytest.fixture(scope="module")
def client(folder):
    """A server that has made four decisions, and refused three requests."""
    tables = {
        "server": {"token": "callers", "admin_token": "operators"},
        "monitors": [{"name": "log", "file": "figures", "format": "json", "seconds": 0.1}],
    }
    with serving(write_config(folder / "run.toml", TABLES | tables), free_port()) as (server, client):
        assert client("POST /v1/decisions", {"observation": SEEN})[0] == 401
        client.headers |= CALLER
        decide(client, "a", 0, None, page="cart")
        decide(client, "a", 0, 4, page="cart")  # A retry.
        decide(client, "b", 0, None, page="cart")
        decide(client, "c", 0, 2, page="home", **{MARKUP: MARKUP})
        decide(client, "d", 2, 1)
        assert [client("POST /v1/decisions", {"observation": bad})[0] for bad in ([1], None)] == [422, 422]
        status_once_closed(client, 4)
        yield client
        server.terminate()
        assert server.wait(60) == 0
    assert "operators" not in (folder / "errors").read_text() + (folder / "run/config.toml").read_text()


def test_the_status_counts_decisions_rewards_actions_and_refusals(client):
    status = client("GET /v1/status")[1]
    assert (status["decisions"], status["closed"], status["mean_reward"]) == (4, 4, (4 - 1 + 2 + 1) / 4)
    assert by_tag(status) == {("page", "cart"): (2, 1.5), ("page", "home"): (1, 2), (MARKUP, MARKUP): (1, 2)}
    assert status["action_shares"] == {"0": 0.75, "2": 0.25}
    assert status["refusals"] == {"401": 1, "422": 2}
    assert (status["learner"]["state"], status["model"]["version"], status["pin"]) == ("learning", 0, None)
    assert client("GET /v1/model") and client.answer.getheader("etag") == f'"{status["model"]["id"]}"'


@pytest.mark.parametrize(("seconds", "width"), [(600, 5), (601, 60), (259_200, 1800)])
def test_a_longer_time_has_longer_periods_which_add_up(client, seconds, width):
    status = client(f"GET /v1/status?seconds={seconds}")[1]
    assert status["period_seconds"] == width
    assert sum(period["decisions"] for period in status["periods"]) == 4
    assert status["periods"][-1]["time"] <= status["time"] < status["periods"][-1]["time"] + width + 1


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "259201", "long"])
def test_a_time_that_is_not_kept_is_refused(client, seconds):
    status, answer = client(f"GET /v1/status?seconds={seconds}")
    assert status == 422 and "seconds" in answer["detail"]


def test_the_monitors_get_the_same_figures(client, folder):
    def newest():
        return json.loads((folder / "figures").read_text().split("\n")[-2])

    wait_for(lambda: (folder / "figures").exists() and newest().get("mean_reward") == 1.5)
    wanted = {"decisions": 4, "refusals.422": 2, "action_share.2": 0.25, "mean_reward.page.cart": 1.5}
    assert (wanted | {"learning": 1, "pinned_share": 0}).items() <= newest().items()
    assert not any(set(name) & set("<>&\n ") for name in newest())


def test_each_token_opens_only_its_own_routes(client):
    def answers(line):
        return [client(line, **each)[0] for each in ({"Authorization": ""}, CALLER, ADMIN)]

    assert answers("GET /v1/status") == [401, 200, 200]
    assert answers("DELETE /v1/pin") == [401, 403, 204]
    assert answers("GET /docs") == answers("GET /") == [200] * 3
    assert [client(f"GET {path}", Authorization="")[0] for path in ("/v1/status/", "//v1/status")] == [
        401
    ] * 2
    assert client("GET /v1/model", **ADMIN)[0] == 401
    assert b"cart" not in client("GET /")[1]


@pytest.mark.slow
def test_the_page_asks_for_the_token_plots_shows_tags_as_text_and_pins(client, tmp_path):
    site = f"127.0.0.1:{client.connection.port}"
    with browsing(f"http://{site}/", tmp_path) as page:

        def text(selector):
            return page.evaluate(f"document.querySelector({selector!r})?.innerText") or ""

        def submit(field, value, button):
            page.evaluate(f"document.getElementById({field!r}).value = {value!r}")
            page.evaluate(f"document.querySelector({button!r}).click()")

        wait_for(lambda: "Show the status" in text("body"))
        assert "cart" not in text("body")
        submit("token", "wrong", "#sign-in button")
        wait_for(lambda: "does not open" in text("#problem"))
        submit("token", "callers", "#sign-in button")
        wait_for(lambda: "cart" in text("#tags"))
        assert text("#learner").startswith("learning") and text("#reward").startswith("1.5")
        assert (
            page.evaluate("[...document.querySelectorAll('#tags td')].map((td) => td.textContent)").count(
                MARKUP
            )
            == 2
        )
        assert "<img src=x" in text("#tags-plot")
        assert page.evaluate("[document.images.length, 'hit' in window]") == [0, False]
        lines = "[...document.querySelectorAll('svg')].map((svg) => svg.querySelectorAll('path').length)"
        assert page.evaluate(lines)[1:4] == [1, 3, 2]  # The rewards in all and by tag, and the actions.

        submit("admin", "callers", "#put")
        wait_for(lambda: "admin_token" in text("#outcome"))
        page.evaluate("document.getElementById('share').value = 25")
        submit("admin", "operators", "#put")
        wait_for(lambda: "25% of the keys" in text("#pinned"))
        assert client("GET /v1/status")[1]["pin"]["share"] == 0.25
        submit("admin", "operators", "#delete")
        wait_for(lambda: text("#pinned") == "Nothing is pinned.")

        loaded = page.evaluate("performance.getEntriesByType('resource').map((each) => each.name)")
        assert {urllib.parse.urlsplit(address).netloc for address in loaded} == {site}
        assert page.exceptions == []


def test_a_public_server_shows_its_status_only_to_the_operator_and_counts_actors(tmp_path):
    (tmp_path / "model.onnx").write_bytes(linear_onnx())
    server = {"admin_token": "operators", "allowed_origins": ["https://game.example"]}
    config = write_config(tmp_path / "run.toml", {"agent": {"model": "model.onnx"}, "server": server})
    with serving(config, free_port()) as (_, client):
        assert client("GET /v1/status")[0] == 401
        actor = client("POST /v1/actors", {"tags": {"level": "1"}})[1]["id"]
        for reward in (0, 2):
            client(f"POST /v1/actors/{actor}/actions", {"observation": [1, 0, 0, 0], "reward": reward})
        client(f"POST /v1/actors/{actor}/end", {"reward": 3})
        status = client("GET /v1/status", **ADMIN)[1]
        assert (status["decisions"], status["learner"], by_tag(status)) == (2, None, {("level", "1"): (1, 5)})
        refused, answer = client("PUT /v1/pin", {"steps": 0}, **ADMIN)
        assert refused == 422 and "agent.model" in answer["detail"]


def test_the_two_tokens_must_differ_also_when_they_come_from_elsewhere(tmp_path):
    config = write_config(tmp_path / "run.toml", TABLES | {"server": {"token": "the-secret"}})
    same, variables = "server.admin_token=the-secret", environment() | {"ADMIN": "the-secret"}
    for errors in (
        relayrl("check", config, "--set", same, status=2).stderr,
        relayrl(
            "serve", "http", config, "--set", 'server.admin_token={env="ADMIN"}', status=2, env=variables
        ).stderr,
    ):
        assert "same as token" in errors and "the-secret" not in errors


@pytest.mark.slow
def test_behind_a_transport_the_rewards_come_from_the_training_server_and_its_absence_is_lag(tmp_path):
    link = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}"}
    config = write_config(tmp_path / "run.toml", TABLES | {"transport": link})
    with (
        started("serve", "training", config, log=tmp_path / "log") as learner,
        serving(config, free_port()) as (_, client),
    ):
        decide(client, "a", 1, 3, page="cart")
        decide(client, "b", 1, None, page="cart")
        status = status_once_closed(client, 2)
        assert (by_tag(status), status["earlier"][0]["steps"]) == ({("page", "cart"): (2, 1)}, 0)
        refused, answer = client("PUT /v1/pin", {"steps": 0})
        assert refused == 403 and "admin_token" in answer["detail"]
        learner.terminate()
        assert learner.wait(60) == 0
        decide(client, "c", 1, None)
        wait_for(lambda: client("GET /v1/status")[1]["learner"]["lag_seconds"] > 0.5)
