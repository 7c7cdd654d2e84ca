import ast
import contextlib
import functools
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import hatchling.build
import pytest

from relayrl_core import train
from tests.processes import ROOT, relayrl_json, write_config

PROJECTS = [ROOT, *sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))]
RUST_FLAGS = """client metadata zerocopy onnx-model tch-backend tch-model ndarray-backend zmq-transport nats-transport
training-server inference-server compression encryption integrity quantization logging metrics profile
inference-models codec-basic codec-secure codec-full"""


def described(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]


def normal(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def providers():
    """By top-level module, the distributions that have it."""
    return metadata.packages_distributions()


def imports(project):
    """Each imported module, with the names taken from it."""
    package = "relayrl_core" if project == ROOT else f"relayrl_{project.name}"
    for file in (project / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] != package:
                yield node.module, [alias.name for alias in node.names]
            elif isinstance(node, ast.Import):
                yield from (
                    (alias.name, []) for alias in node.names if alias.name.partition(".")[0] != package
                )


@pytest.mark.slow
@pytest.mark.parametrize("project", PROJECTS, ids=lambda path: path.name if path != ROOT else "core")
def test_a_package_imports_only_what_it_declares_and_only_our_public_names(project):
    table = described(project)
    declared = {
        normal(r)
        for group in (table["dependencies"], *table.get("optional-dependencies", {}).values())
        for r in group
    }
    for module, names in imports(project):
        top = module.partition(".")[0]
        if top.startswith("relayrl_"):
            assert module == top
            assert set(names) <= set(__import__(top).__all__)
        if top not in sys.stdlib_module_names:
            assert declared & set(map(normal, providers().get(top, [top]))), module


def test_every_rust_flag_is_an_extra_that_names_real_packages():
    extras, ours = (
        described(ROOT)["optional-dependencies"],
        {described(project)["name"] for project in PROJECTS},
    )
    assert {normal(requirement) for flag in RUST_FLAGS.split() for requirement in extras[flag]} <= ours


def test_only_the_torch_backend_brings_torch():
    def brings_torch(project):
        return {"torch", "relayrl-backend-torch"} & set(map(normal, described(project)["dependencies"]))

    examples = [path.parent for path in ROOT.glob("examples/*/pyproject.toml")]
    assert [project.name for project in PROJECTS + examples if brings_torch(project)] == ["backend_torch"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_wheels_act_and_train_without_torch(tmp_path):
    dist, venv, pip = tmp_path / "dist", tmp_path / "venv", [sys.executable, "-m", "pip"]
    for project in PROJECTS:
        assert tomllib.loads((project / "pyproject.toml").read_text())["build-system"]["build-backend"] == (
            hatchling.build.__name__
        )
        with contextlib.chdir(project):  # pip would start two processes for each of these calls.
            hatchling.build.build_wheel(str(dist))
    wheels = {wheel.name.partition("-")[0].replace("_", "-"): wheel for wheel in dist.glob("*.whl")}
    assert len(wheels) == len(PROJECTS)
    for wheel in wheels.values():
        assert any(name.endswith("py.typed") for name in zipfile.ZipFile(wheel).namelist())

    def install(*packages):
        chosen = [
            wheels[f"relayrl-{package}"] for package in packages
        ]  # By path, since they are on no index.
        options = ["--no-compile", "--constraint", ROOT / "constraints.txt"]
        run(*pip, "--python", venv, "install", *options, *chosen, cwd=tmp_path)

    def relayrl(*arguments):
        return json.loads(run(venv / "bin" / "relayrl", *arguments, "--json", cwd=tmp_path))

    def remedy(*arguments):
        """The package that the command's refusal says to install."""
        done = subprocess.run(
            [venv / "bin" / "relayrl", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 2, done.stderr
        return re.search(r"pip install ([\w-]+)", done.stderr)[1]

    algorithm = {"name": "sac", "batch_size": 16, "network": {"hidden": [16]}}
    write_config(
        tmp_path / "run.toml", {"run": {"steps": 300}, "env": {"id": "Pendulum-v1"}, "algorithm": algorithm}
    )
    train(tmp_path / "run.toml", tmp_path / "here")
    score = relayrl_json("eval", "here", cwd=tmp_path)

    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    install("core", "backend-onnx")
    assert relayrl("eval", "here") == pytest.approx(score)
    assert remedy("train", "run.toml") == "relayrl-algo-sac"

    install("nets", "algo-sac", "format-sb3")
    (site,) = venv.glob("lib/*/site-packages")
    assert not list(site.glob("torch*"))
    assert relayrl("train", "run.toml", "--out", "there")["metrics"]["gradient_steps"] > 0
    assert relayrl("eval", "there") == pytest.approx(score)

    autograd = ["run.toml", "--set", "algorithm.network.autograd=true"]
    remedies = {
        remedy("train", *autograd, "--out", "refused"),
        remedy("check", *autograd),
        remedy("convert", ROOT / "tests/plugins/format_sb3/old/ppo-1.6.2.zip", "refused"),
    }
    assert not (tmp_path / "refused").exists()
    (package,) = remedies
    (needed,) = metadata.distributions(path=[str(wheels[package])])
    assert "torch" in map(normal, needed.requires)
