"""Writes a new plugin's project from the skeletons beside this file."""

import argparse
import os
import re
import shutil
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from string import Template

from relayrl_core import Answer, InputError, registry

_DEPENDENCIES = {
    "backend": ["numpy>=2.0", "onnx>=1.17"],
    "algorithm": ["relayrl-backend-onnx", "relayrl-nets", "numpy>=2.0"],
    "environment": ["gymnasium>=1.1", "numpy>=2.0"],
    "transport": ["filelock>=3.13"],
    "sink": ["numpy>=2.0"],
}
_USES = {
    "backend": '[agent]\nbackend = "$name"',
    "algorithm": '[run]\nsteps = 100_000\n\n[env]\nid = "CartPole-v1"\ncount = 8\n\n[algorithm]\nname = "$name"',
    "environment": '[env]\nname = "$name"\nlength = 8',
    "transport": '[transport]\nname = "$name"\ndirectory = "frames"',
    "sink": '[[sinks]]\nname = "$name"\nfile = "episodes.jsonl"',
}
_LONGEST_NAME = 40


def _walk(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith(".tmpl"):
            yield prefix + entry.name.removesuffix(".tmpl"), entry.read_text("utf-8")


def _render(kind: str, name: str) -> dict[str, str]:
    """Each file's text, by its path in the project."""
    package = f"relayrl_{name.replace('-', '_')}"
    words = {
        "kind": kind,
        "name": name,
        "package": package,
        "Name": "".join(part.capitalize() for part in name.split("-")),
        "dependencies": ", ".join(
            f'"{each}"' for each in ["relayrl-core", "attrs>=24.1", *_DEPENDENCIES[kind]]
        ),
        "use": Template(_USES[kind]).substitute(name=name),
    }
    skeletons = resources.files(__package__) / "skeletons"
    return {
        path.replace("package/", f"{package}/"): Template(text).substitute(words)
        for part in ("common", kind)
        for path, text in _walk(skeletons / part)
    }


def write_project(kind: str, name: str) -> Path:
    """Writes `./relayrl-NAME`, whole or not at all."""
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise InputError(
            f'"{name}" cannot name a plugin. Use up to {_LONGEST_NAME} lower-case letters, digits and single '
            f'dashes, from a letter on, such as "my-{kind}".'
        )
    folder = Path(f"relayrl-{name}")
    if registry().is_own_package(folder.name):
        raise InputError(f"Installing it would replace RelayRL's own package {folder}. Choose another name.")
    if os.path.lexists(folder):
        raise InputError(f"{folder} exists, and is never overwritten. Move it or choose another name.")
    files = _render(kind, name)
    folder.mkdir()
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
    return folder


def run(arguments: argparse.Namespace) -> Answer:
    folder = write_project(arguments.kind, arguments.name)
    steps = f'  cd {folder}\n  pip install -e ".[test]"\n  pytest'
    return Answer({"folder": str(folder)}, f"Wrote {folder}. Install and test it with:\n{steps}")
