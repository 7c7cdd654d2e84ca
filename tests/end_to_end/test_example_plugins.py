import ast
import importlib
import json
import logging
import re

import pytest
from gymnasium.spaces import Discrete

from relayrl_core import Context, Task
from tests.audit import assert_sound, audited, with_audit
from tests.links import started
from tests.plugins.algo_sac.stock import make_batch
from tests.processes import ROOT, environment, free_port, relayrl_json, write_config
from tests.projects import install, run_tests

EXAMPLES = ROOT / "examples"
# Chance earns 22.
GOOD_RETURNS = {"reinforce": 200, "dqn": 70}
each_example = pytest.mark.parametrize("name", GOOD_RETURNS)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install(site, *(EXAMPLES / name for name in GOOD_RETURNS))
    return site


@pytest.mark.slow
@each_example
def test_an_example_passes_its_own_tests(site, name):
    run_tests(EXAMPLES / name, site)


@pytest.mark.slow
@each_example
def test_an_example_learns_cartpole(site, name, tmp_path):
    config = EXAMPLES / name / "cartpole.toml"
    report = relayrl_json("train", config, "--out", tmp_path / "run", env=environment(site))
    assert report["mean_return"] > GOOD_RETURNS[name]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps", "lag"), [("reinforce", 12_288, 0), ("dqn", 16_000, None)])
def test_behind_a_server_an_example_learns_from_what_its_own_models_did(site, name, steps, lag, tmp_path):
    transport = {"name": "zmq", "address": f"tcp://127.0.0.1:{free_port()}", "connect_seconds": 120}
    tables = audited(steps, EXAMPLES / name / "cartpole.toml") | {"transport": transport}
    config, log = write_config(tmp_path / "run.toml", tables), tmp_path / "log"
    with (
        started("serve", "training", config, log=log, env=with_audit(tmp_path, site)) as server,
        started("collect", config, log=log) as collector,  # It does without the plugin.
    ):
        outputs = [process.communicate(timeout=280)[0] for process in (server, collector)]
        assert (server.returncode, collector.returncode) == (0, 0), log.read_text()
    report, collected = map(json.loads, outputs)
    assert collected["steps"] == report["steps"] >= steps
    assert report["stale_steps"] == 0
    assert_sound(report, lag)


@pytest.mark.parametrize(("error", "engine"), [("error.square()", "compiled"), ("error.cosh()", "torch")])
def test_the_dqn_gets_the_onnx_engine_unless_its_loss_leaves_the_subset(error, engine, caplog):
    source, dqn = (EXAMPLES / "dqn" / "relayrl_dqn" / "__init__.py").read_text(), {}
    assert len(source.splitlines()) < 100 and "error.square()" in source
    exec(source.replace("error.square()", error), dqn)
    batch = make_batch(Discrete(2), [40])
    context = Context(task=Task({"agent": batch.spaces}))
    learner = dqn["DqnLearner"](dqn["DqnConfig"](learning_starts=1, gradient_steps=2), context)
    with caplog.at_level(logging.INFO, "relayrl"):
        for _ in range(2):
            learner.learn({"default": batch}, 40, 0.0)
    assert (learner.step.engine, learner.adam.steps) == (engine, 4)
    assert ["Tensor.cosh" in line for line in caplog.messages] == [True] * (engine == "torch")


@each_example
def test_an_example_uses_public_names_only(name):
    used = set()
    for file in (EXAMPLES / name).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(rf"relayrl_(?!{name})", node.module):
                used |= {(node.module, alias.name) for alias in node.names}
        used |= {("relayrl_nets", found) for found in re.findall(r"\bnets\.(\w+)", file.read_text())}
    assert used
    assert [
        pair for pair in used if pair[1] not in getattr(importlib.import_module(pair[0]), "__all__", ())
    ] == []


def test_the_tutorial_shows_the_example_whole():
    tutorial = (ROOT / "docs" / "tutorials" / "first-plugin.md").read_text()
    files = {
        "python": [
            "relayrl_reinforce/__init__.py",
            "relayrl_reinforce/learner.py",
            "tests/test_conformance.py",
        ],
        "toml": ["cartpole.toml"],
    }
    for language, names in files.items():
        shown = "".join(re.findall(rf"```{language}\n(.*?)```", tutorial, re.DOTALL))
        source = "".join((EXAMPLES / "reinforce" / name).read_text() for name in names)
        assert list(filter(None, shown.splitlines())) == list(filter(None, source.splitlines()))
