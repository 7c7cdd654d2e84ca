"""Commands that plugins add, and whose name wins."""

import re

import pytest

from relayrl_core.plugins.catalogue import install_command, is_own_package
from relayrl_core.plugins.registry import Registry
from tests.processes import ROOT, environment, install_plugin, relayrl, relayrl_json, write_config
from tests.tasks import small_run

HEADER = "from pathlib import Path\nimport attrs\nfrom relayrl_core import *\n"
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


@pytest.mark.parametrize("name", ["plugins", "env"])
def test_a_name_of_the_cores_stays_the_cores(tmp_path, name):
    install_command_called(tmp_path, "theirs", name)
    assert relayrl_json(f"theirs:{name}", env=environment(tmp_path)) == {"by": "theirs"}
    assert isinstance(relayrl_json("plugins", env=environment(tmp_path)), list)


def test_another_distribution_wins_over_a_newer_name_of_ours_but_not_over_a_third(tmp_path):
    env = environment(tmp_path)
    install_command_called(tmp_path, "relayrl-nets", "say")
    assert relayrl("say", env=env).stdout == "by: relayrl-nets\n"
    install_command_called(tmp_path, "theirs", "say")
    done = relayrl("say", env=env)
    assert (done.stdout, done.stderr.count('write "relayrl-nets:say"')) == ("by: theirs\n", 1)
    assert relayrl_json("relayrl-nets:say", env=env) == {"by": "relayrl-nets"}
    install_command_called(tmp_path, "third", "say")
    assert re.search("theirs:say.*third:say", relayrl("say", env=env, status=2).stderr)


def test_a_table_takes_the_other_distributions_offer_unless_the_name_was_in_the_first_release(tmp_path):
    source = """
@hookimpl
def relayrl_sinks():
    return [Offer(name, attrs.make_class("Config", {"by": attrs.field(default="%s")}), print) for name in %r]
"""
    install(tmp_path, "relayrl-sink-files", source % ("us", ["parquet"]))
    install(tmp_path, "theirs", source % ("them", ["parquet", "csv"]))
    env, config = (
        environment(tmp_path),
        write_config(tmp_path / "run.toml", small_run(sinks=[{"name": "parquet"}])),
    )
    assert relayrl_json("check", config, env=env)["sinks"] == [{"name": "parquet", "by": "them"}]
    refusal = relayrl("check", config, "--set", "sinks.0.name=csv", env=env, status=2).stderr
    assert "several plugins offer" in refusal and '"relayrl-sink-files:csv"' in refusal


def test_the_catalogue_knows_every_package_and_name_of_ours():
    assert all(
        is_own_package(f"relayrl-{p.parent.name}".replace("_", "-"))
        for p in ROOT.glob("plugins/*/pyproject.toml")
    )
    for entry in Registry(is_own_package).entries:
        assert install_command(entry.kind, entry.offer.name) == f"pip install {entry.distribution}"
