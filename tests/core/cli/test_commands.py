import json
import signal
import subprocess
import sys

import pytest
import torch

from relayrl_core import Checkpoint, load_model
from relayrl_core.cli.display import curve
from tests.processes import (
    COMMAND,
    environment,
    install_plugin,
    relayrl,
    relayrl_json,
    wait_for,
    write_config,
)
from tests.tasks import small_run


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path / "run.toml", small_run(run={"out": "out"}))


@pytest.mark.slow
def test_init_writes_a_config_that_checks_even_with_its_comments_switched_on(tmp_path):
    relayrl("init", cwd=tmp_path)
    file = tmp_path / "relayrl.toml"
    plain = relayrl_json("check", file)
    lines = file.read_text().splitlines()[2:]
    file.write_text("\n".join(line if "= ..." in line else line.removeprefix("# ") for line in lines))
    switched_on = relayrl_json("check", file)
    # The comments also show the defaults that follow from the run, which a config otherwise leaves open.
    assert switched_on.pop("algorithm").items() > plain.pop("algorithm").items()
    assert switched_on == plain
    assert "relayrl.toml" in relayrl("init", cwd=tmp_path, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("algorithm.gama=1", "gamma"),
        ("env.id=[bold]x[/red]", '"[bold]x[/red]"'),
        ("env.id=nowhere:Thing-v0", "env.id"),
        ("env.id=tests.tasks:Words", "observation.note is Text"),
        ("env.kwargs.colour=1", "env.kwargs"),
        ("run.start_from=nothing", "run.start_from"),
        *([] if torch.cuda.is_available() else [("run.device=cuda", "run.device")]),
    ],
)
def test_bad_input_exits_2_before_a_folder_is_made(config, setting, expected):
    message = relayrl("train", config, "--set", setting, status=2).stderr
    assert "run.toml" in message
    assert expected in message
    assert not (config.parent / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_a_run_that_resumes(config, number):
    out, every = config.parent / "out", 256 if number == signal.SIGKILL else 10**9
    settings = ["--set", "run.steps=1e9", "--set", f"run.checkpoint_steps={every}"]
    with subprocess.Popen(
        [*COMMAND, "train", config, *settings], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_for(
                lambda: (out / "progress.csv").exists() and (out / "progress.csv").read_text().count("\n") > 4
            )
        finally:
            process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == (-9 if number == signal.SIGKILL else 130)
    saved = Checkpoint.read(out / "checkpoint.safetensors").counters
    assert saved["steps"] > 500
    assert load_model(out).act([0, 0, 0, 0]) in (0, 1)
    result = relayrl_json("train", config, "--resume", "--set", f"run.steps={saved['steps'] + 256}")
    assert result["updates"] == saved["updates"] + 2
    jump = Checkpoint.read(out / "checkpoint.safetensors").counters["version"] - saved["version"]
    assert jump > 2 if number == signal.SIGKILL else jump == 2


@pytest.mark.parametrize("arguments", [["plugins"], ["--help"]])
def test_listing_imports_no_backend(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "pluggy" in imported
    assert ("numpy" in imported) == (arguments != ["--help"])
    assert not imported & {"torch", "onnxruntime", "onnx", "pyarrow", "zmq", "nats", "ray"}


def test_a_broken_plugin_is_named_and_the_rest_work(tmp_path, config):
    install_plugin(tmp_path, "broken", "raise RuntimeError('no [luck]')")
    install_plugin(
        tmp_path, "misspelt", "from relayrl_core import hookimpl\n@hookimpl\ndef relayrl_sink(): return []"
    )
    listed = {row["name"]: row for row in relayrl_json("plugins", env=environment(tmp_path))}
    assert listed["broken"]["error"] == "RuntimeError: no [luck]"
    assert "relayrl_sink" in listed["misspelt"]["error"]
    assert listed["ppo"] == {"kind": "algorithm", "name": "ppo", "distribution": "relayrl-algo-ppo"}
    assert relayrl_json("train", config, env=environment(tmp_path))["updates"] == 4


def test_a_name_that_two_plugins_offer_needs_its_distribution(tmp_path, config):
    source = "from relayrl_algo_ppo import relayrl_algorithms"
    install_plugin(tmp_path, "rival", source)
    message = relayrl("check", config, env=environment(tmp_path), status=2).stderr
    assert '"relayrl-algo-ppo:ppo"' in message
    assert '"rival:ppo"' in message
    relayrl("check", config, "--set", "algorithm.name=rival:ppo", env=environment(tmp_path))


def test_the_curve_spans_the_lowest_to_the_highest():
    assert curve([0, 7, 3, 1]) == "▁█▄▂"
    assert curve(list(range(100)), width=2) == "▁█"


def test_check_takes_an_agents_config_and_knows_the_backends(tmp_path):
    file = write_config(tmp_path / "agent.toml", {"agent": {"routers": 2}})
    assert "would also need run.steps, env.id, algorithm.name" in relayrl("check", file).stdout
    assert "agent.backend" in relayrl("check", file, "--set", "agent.backend=onx", status=2).stderr


def test_what_native_code_prints_stays_out_of_the_json(tmp_path, config):
    (tmp_path / "noisy.py").write_text(
        "import os\nos.write(1, b'build 1.2')\nfrom tests.tasks import Counter"
    )
    done = relayrl("check", config, "--set", f"env.id={tmp_path}/noisy.py:Counter", "--json")
    assert json.loads(done.stdout)["run"]["steps"] == 512
    assert "build 1.2" in done.stderr
