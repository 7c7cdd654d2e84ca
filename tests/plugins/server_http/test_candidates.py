"""`POST /v1/decisions` with candidates, behind the bandit in its own process."""

import numpy as np
import pytest

from relayrl_core import read_trajectories
from tests.processes import free_port, wait_for, write_config
from tests.shops import SPACES, visit, worth
from tests.web import serving

TABLES = {
    "run": {"out": "run", "checkpoint_steps": 64},
    "spaces": SPACES,
    "algorithm": {"name": "bandit"},
    "rewards": {"window_seconds": 0.3},
    "sinks": [{"name": "arrow", "directory": "log"}],
    "server": {"admin_token": "operators"},
}
ASKED = {"observation": [1, 0], "candidates": [[-2, 0, 0], [-1, 0, 0], [3, 0, 0]], "tags": {"kind": "probe"}}
REFUSED = [[], [[0, 0, 0]] * 21, [[0, 0, 0], [0]], [[0, 0, float("nan")]], None, "abc"]


@pytest.mark.slow
def test_it_refuses_learns_pins_and_goes_on_after_a_kill(tmp_path):
    config, rng = write_config(tmp_path / "run.toml", TABLES), np.random.default_rng(0)

    def probe():
        answer = client("POST /v1/decisions", ASKED)[1]
        return answer["action"] == 2 and answer["log_prob"] > -0.1

    with serving(config, free_port()) as (_, client):
        for candidates in REFUSED:
            status, answer = client(
                "POST /v1/decisions", ASKED | {"candidates": candidates, "tags": {"kind": "bad"}}
            )
            assert status == 422 and "candidates" in answer["detail"]
        assert client("GET /v1/policy")[0] == 501 and client("POST /v1/actors")[0] == 422
        described = client("GET /openapi.json")[1]["paths"]["/v1/decisions"]["post"]["requestBody"]["content"]
        fields = described["application/json"]["schema"]["properties"]
        assert (fields["candidates"]["minItems"], fields["candidates"]["maxItems"]) == (1, 20)
        assert fields["observation"]["maxItems"] == 2
        for key in range(200):
            seen, rows = visit(rng)
            rows[0, 2] = 1e20 if key == 150 else rows[0, 2]
            body = {"observation": seen.tolist(), "candidates": rows.tolist(), "key": str(key)}
            action = client("POST /v1/decisions", body)[1]["action"]
            client(f"POST /v1/decisions/{key}/reward", {"reward": float(worth(seen, rows)[action])})
        wait_for(lambda: not client("GET /v1/status")[1]["stats"]["open_decisions"])
        wait_for(lambda: "beyond run.value_limit" in (tmp_path / "errors").read_text())
        steps = wait_for(lambda: client("GET /v1/status")[1]["earlier"])[-1]["steps"]
        assert client("PUT /v1/pin", {"steps": steps}, Authorization="Bearer operators")[0] == 200
        wait_for(probe)
    with serving(config, free_port()) as (server, client):
        wait_for(probe)
        server.terminate()
        assert server.wait(60) == 0
    kinds = [each.tags.get("kind") for each in read_trajectories(tmp_path / "log")]
    assert kinds.count(None) == 200 and "bad" not in kinds
