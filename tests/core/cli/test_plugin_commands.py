"""Commands that plugins add, and whose name wins."""

import re

import pytest

from relayrl_core import registry
from tests.processes import ROOT, environment, install_plugin, relayrl, relayrl_json, write_config
from tests.tasks import small_run

HEADER = "from pathlib import Path\nimport attrs\nfrom relayrl_core import Offer, hookimpl, setting, train, within\n"
DOCUMENTED = re.search(r"## Commands.*?```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]


def install(folder, distribution, source):
    module = f"module_of_{distribution.replace('-', '_')}"
    install_plugin(folder, module, HEADER + source)
    (folder / f"{module}-1.0.dist-info/METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")


def install_command_called(folder, distribution, name):
    source = f"""
class Say:
    def run(self, arguments, tables):
        return {{"by": "{distribution}"}}

@hookimpl
def relayrl_commands():
    return [Offer("{name}", attrs.make_class("Config", []), lambda *_: Say())]
"""
    install(folder, distribution, source)


@pytest.mark.slow
def test_the_documented_command_is_listed_and_runs_on_its_own_table(tmp_path):
    install(tmp_path, "repeater", DOCUMENTED)
    env, config = (
        environment(tmp_path),
        write_config(tmp_path / "run.toml", small_run(128, repeat={"seeds": 3})),
    )
    assert re.search(r"repeat +Train once for each seed", relayrl("--help", env=env).stdout)
    assert {"kind": "command", "name": "repeat", "distribution": "repeater"} in relayrl_json(
        "plugins", env=env
    )
    answer = relayrl_json("repeat", "--out", tmp_path / "runs", config, "--set", "repeat.seeds=2", env=env)
    assert len(answer["returns"]) == 2
    assert "seed = 1" in (tmp_path / "runs/1/config.toml").read_text()
    # In the vector form a copy sits out a step after its episode, so the count would depend on when episodes end.
    assert (
        relayrl_json("train", config, "--out", tmp_path / "plain", "--set", "env.vector=false", env=env)[
            "steps"
        ]
        == 128
    )
    relayrl("check", config, env=env)
    assert (
        "repeat.seeds is 0" in relayrl("check", config, "--set", "repeat.seeds=0", env=env, status=2).stderr
    )
    assert "repeat is not a known key" in relayrl("check", config, status=2).stderr


def test_the_help_loads_none_of_our_plugins_that_have_no_command(tmp_path):
    install(tmp_path, "relayrl-nets", "print('loaded', file=__import__('sys').stderr)")
    assert "loaded" not in relayrl("--help", env=environment(tmp_path)).stderr
    assert "loaded" in relayrl("plugins", env=environment(tmp_path)).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plugins", "env"])
def test_a_name_of_the_cores_stays_the_cores(tmp_path, name):
    install_command_called(tmp_path, "theirs", name)
    assert relayrl_json(f"theirs:{name}", env=environment(tmp_path)) == {"by": "theirs"}
    assert isinstance(relayrl_json("plugins", env=environment(tmp_path)), list)


def test_a_command_that_two_distributions_offer_needs_its_distribution(tmp_path):
    env = environment(tmp_path)
    install_command_called(tmp_path, "relayrl-nets", "say")
    assert relayrl("say", env=env).stdout == "by: relayrl-nets\n"
    install_command_called(tmp_path, "theirs", "say")
    assert re.search("relayrl-nets:say.*theirs:say", relayrl("say", env=env, status=2).stderr)
    assert relayrl_json("theirs:say", env=env) == {"by": "theirs"}


def test_an_offer_that_two_distributions_have_needs_its_distribution(tmp_path):
    source = """
@hookimpl
def relayrl_sinks():
    return [Offer("csv", attrs.make_class("Config", {"by": attrs.field(default="them")}), print)]
"""
    install(tmp_path, "theirs", source)
    env, config = (
        environment(tmp_path),
        write_config(tmp_path / "run.toml", small_run(sinks=[{"name": "csv"}])),
    )
    refusal = relayrl("check", config, env=env, status=2).stderr
    assert "several plugins offer" in refusal and '"relayrl-sink-files:csv"' in refusal
    checked = relayrl_json("check", config, "--set", "sinks.0.name=theirs:csv", env=env)
    assert checked["sinks"] == [{"name": "theirs:csv", "by": "them"}]


def test_the_catalogue_knows_every_package_and_name_of_ours():
    plugins = registry()
    packages = [f"relayrl-{p.parent.name}".replace("_", "-") for p in ROOT.glob("plugins/*/pyproject.toml")]
    assert all(map(plugins.is_own_package, packages))
    for entry in (entry for entry in plugins.entries if entry.distribution in packages):
        assert plugins.install_command(entry.kind, entry.offer.name) == f"pip install {entry.distribution}"


def test_the_documented_table_and_callback_stop_a_run(tmp_path):
    page = (ROOT / "docs/plugins.md").read_text()
    install(tmp_path, "deadline", re.search(r"## Taking part in a run.*?```python\n(.*?)```", page, re.S)[1])
    env, config = (
        environment(tmp_path),
        write_config(tmp_path / "run.toml", small_run(10**6, deadline={"seconds": 0})),
    )
    assert relayrl_json("train", config, "--out", tmp_path / "run", env=env)["steps"] < 1000
    assert "[deadline]\nseconds = 0.0" in (tmp_path / "run/config.toml").read_text()
    refusal = relayrl("check", config, "--set", "deadline.second=1", env=env, status=2).stderr
    assert 'deadline.second is not a known key. Did you mean "seconds"?' in refusal
