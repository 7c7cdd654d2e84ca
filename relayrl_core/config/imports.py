"""Finds the Python object that a config names."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from relayrl_core.config.arguments import call_with
from relayrl_core.errors import ConfigError
from relayrl_core.tracebacks import name_failure

_added: set[str] = set()
"""The folders that were added to `sys.path` because a config names a file in them."""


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
        if source.endswith(".py"):
            return cls(str(folder / source), name)
        stem = source.replace(".", "/")
        beside = (file for file in (folder / stem / "__init__.py", folder / f"{stem}.py") if file.is_file())
        return cls(str(next(beside, source)), name)

    def module(self) -> ModuleType:
        try:
            return (
                _import_file(Path(self.source).resolve())
                if self.source.endswith(".py")
                else importlib.import_module(self.source)
            )
        except (Exception, SystemExit) as cause:
            text = f'"{self}" cannot be imported ({name_failure(cause)}).'
            if isinstance(cause, ModuleNotFoundError | FileNotFoundError):
                text += " Check the name, and that its package is installed or its file is beside the config."
            raise ConfigError(text) from cause

    def load(self) -> Any:
        found: Any = self.module()
        for part in self.name.split("."):
            if (found := getattr(found, part, None)) is None:
                raise ConfigError(f'{self.source} has nothing called "{self.name}". Check the name.')
        return found

    def call(self, *args: Any, kwargs: Mapping[str, Any]) -> Any:
        """Calls the object with a config's `kwargs`. A list becomes a tuple where the object wants one."""
        return call_with(self.load(), kwargs, *args)


def _put_on_path(folders: list[Path]) -> None:
    """Adds them to `sys.path`: after the installed packages, but before the folders of any earlier config."""
    for folder in map(str, folders):
        if folder not in sys.path:
            sys.path.append(folder)
            _added.add(folder)
    others = _added.difference(map(str, folders))
    sys.path.sort(key=others.__contains__)
    files = (file for folder in folders if str(folder) in _added for file in folder.iterdir())
    for name in {file.stem for file in files if _is_module(file)} & sys.modules.keys():
        module = sys.modules[name]
        place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
        if place and str(Path(place).parent) in others:
            for known in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[known]


def _is_module(file: Path) -> bool:
    return file.suffix == ".py" or (file.name in sys.modules and any(file.glob("*.py")))


def _own_name(file: Path) -> str | None:
    """The name under which a plain `import` gives this very file, once its folder is on the path."""
    top = file
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    parts = [part for part in file.with_suffix("").relative_to(top.parent).parts if part != "__init__"]
    # The file may import its package, or its neighbours.
    _put_on_path([top.parent] if file.stem == "__init__" else [top.parent, file.parent])
    if not all(part.isidentifier() for part in parts):
        return None
    if (known := sys.modules.get(parts[0])) is not None:
        origin = getattr(known, "__file__", None)
    else:
        importlib.invalidate_caches()
        origin = getattr(importlib.util.find_spec(parts[0]), "origin", None)
    wanted = top if top == file else top / "__init__.py"
    return ".".join(parts) if origin and Path(origin).resolve() == wanted else None


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise FileNotFoundError("there is no such file")
    # Import the file under its own name if possible, so that a later plain `import` does not run it again.
    if (own := _own_name(file)) is not None:
        return importlib.import_module(own)
    # Files of one name in two folders, or one named like an installed package, must not be confused.
    name = f"{file.stem}_{hashlib.sha256(str(file).encode()).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
