"""Finds the Python object that a config names."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from relayrl_core.errors import ConfigError


@attrs.frozen
class Import:
    """A field type. In TOML: `"package.module:Name"`, or `"file.py:Name"` for a file beside the config."""

    source: str
    """A module's name, or a file's absolute path."""
    name: str

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"

    @classmethod
    def parse(cls, text: str, folder: Path) -> "Import":
        source, _, name = text.rpartition(":")
        if not source or not name:
            raise ValueError(text)
        beside = folder / (source if source.endswith(".py") else source.replace(".", "/") + ".py")
        return cls(str(beside) if source.endswith(".py") or beside.is_file() else source, name)

    def module(self) -> ModuleType:
        try:
            return (
                _import_file(Path(self.source))
                if self.source.endswith(".py")
                else importlib.import_module(self.source)
            )
        except Exception as cause:
            raise ConfigError(
                f'"{self}" cannot be imported ({type(cause).__name__}: {cause}). '
                "Check the name, and that its package is installed or its file is beside the config."
            ) from cause

    def load(self) -> Any:
        found: Any = self.module()
        for part in self.name.split("."):
            if (found := getattr(found, part, None)) is None:
                raise ConfigError(f'{self.source} has nothing called "{self.name}". Check the name.')
        return found


def _import_file(file: Path) -> ModuleType:
    known = sys.modules.get(file.stem)
    if known is not None and getattr(known, "__file__", None) == str(file):
        return known
    # Files of one name in two folders, or one named like an installed package, must not be confused.
    name = f"{file.stem}_{hashlib.sha256(str(file).encode()).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # The file may import its neighbours.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
