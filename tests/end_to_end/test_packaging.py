import ast
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest

from tests.processes import ROOT, write_config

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


@pytest.mark.parametrize("project", PROJECTS, ids=lambda path: path.name if path != ROOT else "core")
def test_a_package_imports_only_what_it_declares_and_only_our_public_names(project):
    table, providers = described(project), metadata.packages_distributions()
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
            assert declared & set(map(normal, providers.get(top, [top]))), module


def test_every_rust_flag_is_an_extra_that_names_real_packages():
    extras, ours = (
        described(ROOT)["optional-dependencies"],
        {described(project)["name"] for project in PROJECTS},
    )
    assert {normal(requirement) for flag in RUST_FLAGS.split() for requirement in extras[flag]} <= ours


@pytest.mark.timeout(600)
def test_the_wheels_act_without_torch_and_train_with_one_more(tmp_path):
    dist, bin = tmp_path / "dist", tmp_path / "venv" / "bin"
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        dist,
        *PROJECTS,
        cwd=tmp_path,
    )
    wheels = list(dist.glob("*.whl"))
    assert len(wheels) == len(PROJECTS)
    assert all(
        any(name.endswith("py.typed") for name in zipfile.ZipFile(wheel).namelist()) for wheel in wheels
    )

    def install(*packages):
        # By path, since these names are on no index.
        chosen = [
            wheel for wheel in wheels if wheel.name.partition("-")[0].removeprefix("relayrl_") in packages
        ]
        run(
            bin / "pip",
            "install",
            "--no-compile",
            "--constraint",
            ROOT / "constraints.txt",
            *chosen,
            cwd=tmp_path,
        )

    algorithm = {"name": "sac", "batch_size": 16, "network": {"hidden": [16]}}
    write_config(
        tmp_path / "run.toml", {"run": {"steps": 300}, "env": {"id": "Pendulum-v1"}, "algorithm": algorithm}
    )
    run(sys.executable, "-m", "relayrl_core", "train", "run.toml", "--out", "here", cwd=tmp_path)
    score = run(sys.executable, "-m", "relayrl_core", "eval", "here", "--json", cwd=tmp_path)

    run(sys.executable, "-m", "venv", bin.parent, cwd=tmp_path)
    install("core", "backend_onnx")
    assert "torch" not in run(bin / "pip", "list", cwd=tmp_path)
    assert json.loads(run(bin / "relayrl", "eval", "here", "--json", cwd=tmp_path)) == pytest.approx(
        json.loads(score)
    )
    refused = subprocess.run(
        [bin / "relayrl", "train", "run.toml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (refused.returncode, "pip install relayrl-algo-sac" in refused.stderr) == (2, True)

    install("nets", "backend_torch", "algo_sac")
    assert json.loads(run(bin / "relayrl", "train", "run.toml", "--json", cwd=tmp_path))["steps"] == 300
