"""Where a program keeps data that must outlive the process, when its config names no place."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Collection
from pathlib import Path

from relayrl_core import Config, state_folder


def program_state_folder(config: Config) -> Path:
    """The same program finds the same folder again, as long as its experience goes to the same places.

    A program is known by its script, or without one by its working directory.
    """
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    program = Path(script).resolve() if script else Path.cwd()
    tables = [
        choice.to_table()
        for choice in (config.choice("transport"), *config.choices.get("sinks", ()))
        if choice
    ]
    places = [[table.get(key) for key in ("name", "address", "subject", "directory")] for table in tables]
    digest = hashlib.sha256(json.dumps([str(program), places], default=str).encode()).hexdigest()
    return state_folder() / "agents" / f"{program.stem}-{digest[:16]}"


def remove_empty_folders(folder: Path, made: Collection[Path] = ()) -> None:
    """Removes the folder if it is empty, and then its empty parents that are in the state folder or were `made`."""
    with contextlib.suppress(OSError):
        folder.rmdir()
        for parent in folder.parents:
            if parent not in made and not parent.is_relative_to(state_folder()):
                break
            parent.rmdir()
