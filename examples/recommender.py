"""A news page whose articles come and go, and whose clicks are late and rare: python examples/recommender.py [VISITS]

It starts `relayrl serve http` on recommender.toml, and plays the page and its readers. A fifth of the visits is
pinned to the untrained model, as a control group. While it runs, the server's page shows both groups.
"""

import contextlib
import heapq
import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CONFIG = Path(__file__).with_suffix(".toml")
ADMIN_TOKEN = secrets.token_hex()


class Server:
    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def ask(self, method, path, body=None, headers=None):
        self._connection.request(method, path, body and json.dumps(body), headers or {})
        response = self._connection.getresponse()
        answer = json.loads(response.read() or "null")
        if response.status >= 400:
            raise RuntimeError(f"{method} {path}: {answer}")
        return answer

    def wait_until(self, condition):
        """Returns the first status that meets the condition."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                if condition(status := self.ask("GET", "/v1/status")):
                    return status
            except ConnectionError:
                self._connection.close()
            time.sleep(0.2)
        raise TimeoutError("The server's status did not change for a minute.")


@contextlib.contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [
        f"run.out={json.dumps(folder)}",
        f"server.port={port}",
        'server.admin_token={env="ADMIN_TOKEN"}',
    ]
    command = [
        sys.executable,
        "-m",
        "relayrl_core",
        "serve",
        "http",
        CONFIG,
        *(f"--set={each}" for each in settings),
    ]
    with subprocess.Popen(
        command, env=os.environ | {"ADMIN_TOKEN": ADMIN_TOKEN}, stdout=subprocess.DEVNULL
    ) as process:
        try:
            print(f"Watch it at http://127.0.0.1:{port}/", flush=True)
            yield Server(port)
        finally:
            process.terminate()


def play(server, visits):
    rng, clicks = np.random.default_rng(0), []
    taste = rng.normal(size=(6, 8)) / 6  # How much each feature of a reader likes each feature of an article.
    articles = rng.normal(size=(100, 8))
    for visit in range(visits):
        if visit % 10 == 0:  # The oldest article gives way to one that nobody has seen.
            articles = np.vstack([articles[1:], rng.normal(size=8)])
        reader, candidates = rng.normal(size=6), rng.choice(articles, rng.integers(5, 31), replace=False)
        request = {"observation": reader.tolist(), "candidates": candidates.tolist()}
        tags = {"half": "first" if visit < visits / 2 else "second"}
        answer = server.ask("POST", "/v1/decisions", request | {"tags": tags})
        if rng.random() < 1 / (1 + np.exp(3.5 - reader @ taste @ candidates[answer["action"]])):
            heapq.heappush(clicks, (time.monotonic() + rng.uniform(0, 0.5), answer["key"]))
        while clicks and (clicks[0][0] < time.monotonic() or visit == visits - 1):
            server.ask("POST", f"/v1/decisions/{heapq.heappop(clicks)[1]}/reward", {"reward": 1})


def main(visits=5000):
    admin = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
        server.wait_until(lambda status: status["earlier"])
        server.ask("PUT", "/v1/pin", {"steps": 0, "share": 0.2}, admin)
        play(server, visits)
        status = server.wait_until(lambda status: status["closed"] >= visits)
        server.ask("DELETE", "/v1/pin", None, admin)
    for tag in sorted(status["tags"], key=lambda tag: tag["value"]):
        print(f"In the {tag['value']} half, {tag['mean_reward']:.1%} of the readers clicked.")
    control, learning = status["pinned"]["mean_reward"], status["unpinned"]["mean_reward"]
    print(f"The control group's click rate was {control:.1%} and the bandit's {learning:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
