"""The JavaScript client in Node, against real servers."""

import contextlib
import json
import re
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import psutil
import pytest

from relayrl_core import RunFolder, read_trajectories
from tests.processes import ROOT, free_port, wait_for, write_config
from tests.toolchains import program, run
from tests.web import serving

TABLES = {
    "run": {"out": "run"},
    "env": {"id": "CartPole-v1", "count": 1},
    "algorithm": {"name": "ppo", "n_steps": 128, "batch_size": 64, "n_epochs": 2, "network": {"hidden": [8]}},
    "sinks": [{"name": "arrow", "directory": "log"}],
    "server": {"token": "secret", "max_body_kilobytes": 16},
}
pytestmark = pytest.mark.slow


@pytest.fixture
def node():
    """Runs JavaScript in one process, which must end by itself once its agents are closed."""
    command = [program("node"), Path(__file__).with_name("obeying.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def evaluate(code):
            print(json.dumps(code), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert "error" not in answer, answer["error"]
            return answer["value"]

        try:
            yield evaluate
            process.stdin.close()
            assert process.wait(10) == 0
        finally:
            process.kill()


@contextlib.contextmanager
def until_killed(config, port):
    """The block ends with `kill -9`, and then with the end of the learner, which saves its run."""
    with serving(config, port) as (server, _):
        children = psutil.Process(server.pid).children()
        yield
    wait_for(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))


def test_each_step_arrives_once_through_lost_answers_and_a_kill(node, tmp_path):
    config, port = write_config(tmp_path / "run.toml", TABLES), free_port()
    with until_killed(config, port):
        first_version = node(f"""
            // Every third answer to an upload is lost on its way back.
            const real = fetch;
            Object.assign(held, {{ posts: 0, warnings: [], url: "http://127.0.0.1:{port}" }});
            globalThis.fetch = async (url, options) => {{
              const answer = await real(url, options);
              if (options.body && (++held.posts % 3 === 0 || held.loseAll)) {{
                held.onLoss?.();
                throw new Error("lost");
              }}
              return answer;
            }};
            await assert.rejects(connect(held.url), /401: Send the header Authorization/);
            const options = {{ token: "secret", random: seeded(0), onWarning: (text) => held.warnings.push(text) }};
            held.agent = await connect(held.url, options);
            held.small = await connect(held.url, {{ ...options, maxMegabytes: 0.02, timeoutSeconds: 0.1 }});

            // A step's first number is its own count, and its reward too.
            const actors = [held.agent.newActor(), held.agent.newActor()];
            held.count = 0;
            held.episodes = (episodes, length) => {{
              for (let episode = 0; episode < episodes; episode++) {{
                const first = held.count, actor = actors[episode % 2];
                for (let n = 0; n < length; n++) {{
                  actor.act([held.count++ / 1024, 0, 0, 0], {{ reward: n && held.count - 2 }});
                }}
                actor.end({{ reward: first + length - 1 }});
              }}
            }};
            held.playPast = async (version) => {{
              while (held.agent.version <= version) {{
                held.episodes(2, 70);
                await held.agent.flush();
              }}
            }};
            await held.playPast(2);
            // The kill comes after an upload that is stored and learned from, but not answered.
            held.loseAll = true;
            held.episodes(1, 20);
            await new Promise((resolve) => (held.onLoss = resolve));
            return held.agent.version;
        """)
    # The numbers are gone, as after a kill just before one is noted. So the sink and the learner must find the repeat.
    (tmp_path / "run/agent-uploads.sqlite").write_bytes(b"damaged" * 1000)
    node("""
        held.loseAll = false;
        held.episodes(3, 50);
        const actor = held.small.newActor();
        for (let episode = 0; episode < 100; episode++) {
          for (let n = 0; n < 10; n++) actor.act([-1, episode / 128, 0, 0]);
          actor.end();
        }
        await assert.rejects(held.small.close(), /\\d+ steps still wait for the server/);
        assert.match(held.warnings.join(), /does not answer.*keeps its steps/);
        assert.match(held.warnings.join(), /More than maxMegabytes, 0.02,/);
    """)
    with serving(config, port) as (server, _):
        count, dropped = node(f"""
            await held.agent.flush();
            await held.playPast({first_version} + 1);
            held.agent.newActor().act([held.count++ / 1024, 0, 0, 0]);
            await held.agent.close();
            while (await held.small.close().then(() => false, () => true));
            assert.equal(held.agent.droppedSteps, 0);
            return [held.count, held.small.droppedSteps];
        """)
        server.terminate()
        server.wait(60)
    stored = list(read_trajectories(tmp_path / "log"))
    seen, rewards = (
        np.concatenate([getattr(t, name) for t in stored]) for name in ("observations", "rewards")
    )
    counted = seen[:, 0] >= 0
    assert (seen[counted, 0] * 1024).tolist() == list(range(count))
    assert rewards[counted].tolist() == [*range(count - 1), 0]
    assert 500 < dropped == 1000 - np.count_nonzero(~counted) < 1000
    assert seen[~counted, 1].max() * 128 == 99  # The newest are those that were kept.
    assert RunFolder(tmp_path / "run").read_header().counters["steps"] == len(seen)
    assert "Traceback" not in (tmp_path / "errors").read_text()


def test_bad_input_records_nothing_and_a_refused_upload_holds_up_no_other(node, tmp_path):
    tables = {"run": {"out": "run"}, "sinks": TABLES["sinks"]}
    tables["agent"] = {"model": str(ROOT / "tests/release/259134b/runs/dqn_rainbow/model")}
    with serving(write_config(tmp_path / "run.toml", tables), port := free_port()) as (_, client):
        policy = client("GET /v1/policy")[1]
        size, options = policy["program"]["input"]["size"], policy["program"]["distribution"]["size"]
        node(f"""
            const warnings = [], seen = new Array({size}).fill(0), mask = new Array({options}).fill(0);
            const agent = await connect("http://127.0.0.1:{port}/", {{ onWarning: (text) => warnings.push(text) }});
            const actor = agent.newActor();
            assert.throws(() => actor.end(), /no action yet/);
            for (const [observation, options, words] of [
              [seen.slice(1), {{}}, /observation must be an array of shape/],
              [undefined, {{}}, /observation must be an array of shape/],
              ...[NaN, Infinity, "1", null].map((bad) => [seen.with(0, bad), {{}}, /Pass finite numbers/]),
              [seen.with(0, 1e39), {{}}, /Pass numbers from/],
              [seen, {{ mask }}, /allows nothing/],
              [seen, {{ mask: [1] }}, /flat array of {options} flags/],
              [seen, {{ reward: NaN }}, /reward is NaN/],
              [seen, {{ rewrad: 1 }}, /no option "rewrad"/],
              [seen, 1, /Pass an object/],
            ]) assert.throws(() => actor.act(observation, options), words);

            const real = fetch;
            globalThis.fetch = (url, sent) => real(url, {{ ...sent, body: sent.body?.replace("[7]", "[7,7]") }});
            actor.act(seen);
            actor.end({{ reward: 7 }});
            await assert.rejects(agent.flush(), /1 steps are dropped, since .* 422: trajectories.0.observations/);
            assert.equal(actor.act(Float32Array.from(seen), {{ mask: mask.with(1, true) }}), 1);
            assert.throws(() => actor.end({{ truncated: true, finalObservation: [] }}), /finalObservation must be/);
            actor.end({{ reward: 8 }});
            await agent.close();
            assert.deepEqual([agent.droppedSteps, warnings.length], [1, 1]);
            assert.throws(() => actor.act(seen), /closed/);
            await assert.rejects(connect("http://127.0.0.1:{port}", {{ token: "a\\nb" }}), /printable ASCII/);
        """)
    node(f"""
        const options = {{ timeoutSeconds: 0.3, onWarning() {{}} }};
        await assert.rejects(connect("http://127.0.0.1:{port}", options), /does not answer .ECONNREFUSED/);
    """)
    (stored,) = read_trajectories(tmp_path / "log")
    assert (stored.rewards.tolist(), stored.actions.tolist(), stored.log_probs) == ([8], [1], None)


def test_npm_packs_the_module_with_its_types_and_no_dependencies(tmp_path):
    node = Path(program("node"))
    npm = node.parents[1] / "lib/node_modules/npm/bin/npm-cli.js"
    offline = ["--offline", "--no-update-notifier", "--cache", tmp_path / "cache"]
    name = run(node, npm, "pack", *offline, ROOT / "clients/js", cwd=tmp_path).strip()
    with tarfile.open(tmp_path / name) as archive:
        archive.extractall(tmp_path / "node_modules", filter="data")
    package = (tmp_path / "node_modules/package").rename(tmp_path / "node_modules/relayrl")
    assert not any("ependencies" in key for key in json.loads((package / "package.json").read_text()))
    code = 'console.log(...Object.keys(await import("relayrl")))'
    exported = run(node, "--input-type=module", "-e", code, cwd=tmp_path).split()
    assert (
        exported
        == re.findall(r"export function (\w+)", (package / "relayrl.d.mts").read_text())
        == ["connect"]
    )
