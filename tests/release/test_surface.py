"""What a program written against a release uses is still there. A later release may only add what is optional."""

import json
import re
from importlib import metadata
from pathlib import Path

import pytest

from tests.release import stored, surface


@pytest.fixture(params=stored.RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def released(release):
    return json.loads((release / "surface.json").read_text())


def upgrade_steps():
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    return changelog.split("### Upgrade steps")[1].partition("\n## ")[0]


def is_announced(name):
    """Whether the changelog's newest upgrade steps say that this name, or the class that it is a member of, is gone."""
    gone = {
        word
        for line in upgrade_steps().splitlines()
        if "gone" in line
        for word in re.findall(r"`([\w.]+)`", line.split("|")[1])
    }
    parts = name.split(".")
    return bool(gone & {name, parts[1], ".".join(parts[1:]), ".".join(parts[:2])})


@pytest.mark.slow
def test_python_names_keep_their_members_and_parameters(released):
    present = surface.describe_names(released["members"])
    assert [name for name in released["names"] if name not in present and not is_announced(name)] == []
    functions = {name: old for name, old in released["names"].items() if old is not None and name in present}
    # A field that is gone takes its argument of `__init__` along.
    kept = {
        name: [each for each in old if not is_announced(name.replace("__init__", each[0]))]
        if name.endswith("__init__")
        else old
        for name, old in functions.items()
    }
    breaks = {name: surface.call_breaks(old, present[name]) for name, old in kept.items()}
    assert {name: reasons for name, reasons in breaks.items() if reasons} == {}


@pytest.mark.parametrize(
    ("present", "breaks"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: None, []),
        (lambda a=0, b=1, c=2: None, []),
        (lambda a, d=0, b=1, *, c=2: None, ["b has moved"]),
        (lambda a, *, b=1, c=2: None, ["b has moved"]),
        (lambda a, b=1: None, ["c is gone"]),
        (lambda a, b=1, *, c=3: None, ["the default of c was 2 and is 3"]),
        (lambda a, b=1, *, c=2, d: None, ["d is new and required"]),
    ],
)
def test_only_optional_additions_pass_for_compatible(present, breaks):
    released = surface.parameters(lambda a, b=1, *, c=2: None)
    assert surface.call_breaks(released, surface.parameters(present)) == breaks


def test_commands_keep_their_arguments(released):
    present = surface.describe_commands()
    for command, arguments in released["commands"].items():
        for key, old in arguments.items():
            new, where = present[command][key], f"{command} {key}"
            assert new["values"] == old["values"], where
            assert new["default"] == old["default"] or f"the default of `{where}`" in upgrade_steps(), where
            assert new["required"] <= old["required"], where
            assert new["choices"] is None or set(old["choices"] or [None]) <= set(new["choices"]), where
        assert [
            key for key, new in present[command].items() if new["required"] and key not in arguments
        ] == []


def test_commands_keep_the_keys_of_their_answers(release, released, tmp_path):
    run = release / "runs" / "ppo_masked"
    answers = {
        "train": stored.answer("train", run / "config.toml", "--out", tmp_path / "run"),
        "eval": stored.answer("eval", run, "--episodes", 1),
        "inspect": stored.answer("inspect", run),
    }
    for command, keys in released["answers"].items():
        assert set(keys) <= answers[command].keys(), command


def test_toml_keys_keep_their_defaults(released):
    present = surface.describe_keys()
    for table, keys in released["keys"].items():
        stored.assert_holds(present[table], {k: v for k, v in keys.items() if v != "required"}, where=table)
        assert keys.keys() <= present[table].keys(), table
        required = [key for key, default in present[table].items() if default == "required"]
        # A key within a new table is required only of those who use that table.
        assert [key for key in required if "." not in key and keys.get(key) != "required"] == [], table


def test_plugins_keep_their_names_and_the_core_its_extras(released):
    offers = [(each["kind"], each["name"], each["distribution"]) for each in stored.answer("plugins")]
    assert [each for each in released["offers"] if tuple(each.values()) not in offers] == []
    assert set(released["extras"]) <= set(metadata.metadata("relayrl-core").get_all("Provides-Extra"))
