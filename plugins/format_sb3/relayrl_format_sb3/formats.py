"""Both formats, as `inspect` and `convert` see them. Readers are imported on use, since one imports torch."""

import tomllib
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relayrl_core import InputError, Trajectory, atomic_path


def _check_free(target: Path) -> None:
    if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(f"{target} already exists. Remove it, or give another name.")


class SavedModels:
    def recognises(self, path: Path) -> bool:
        try:
            with path.open("rb") as file:
                start = file.read(34)
            # A zip's list of names is at its end, so a cut-off one is known by its first entry, "data".
            if start.startswith(b"PK\3\4") and start[26:28] == b"\4\0" and start[30:] == b"data":
                return True
            if len(start) < 34 and start[:4] == b"PK\3\4"[: len(start)] and path.suffix.lower() == ".zip":
                return True
            with zipfile.ZipFile(path) as archive:
                return {"data", "policy.pth"} <= set(archive.namelist())
        except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError):
            return False

    def describe(self, path: Path) -> Mapping[str, Any]:
        from relayrl_format_sb3.saved import read_saved

        saved = read_saved(path)
        return {
            "kind": "Stable-Baselines3 model",
            "algorithm": saved.algorithm,
            "policy_class": saved.policy_class,
            "version": saved.version,
            "steps": saved.steps,
            "observation_space": " ".join(str(saved.observation).split()),
            "action_space": " ".join(str(saved.action).split()),
            "to_act": f"relayrl convert {path} bundle",
        }

    def convert(
        self, source: Path, target: Path, env: str | None = None, normalize: Path | None = None
    ) -> Sequence[str]:
        from relayrl_format_sb3.bundle import to_model
        from relayrl_format_sb3.saved import read_saved

        _check_free(target)
        model, notes = to_model(read_saved(source), normalize, env)
        model.save(target)
        return notes

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        raise InputError(f"{path} is a model, and holds no trajectories. Give CSV or Arrow files.")


class ZooSettings:
    def recognises(self, path: Path) -> bool:
        return path.suffix.lower() in (".yml", ".yaml") and path.is_file()

    def describe(self, path: Path) -> Mapping[str, Any]:
        from relayrl_format_sb3.zoo_file import read_entries

        return {"kind": "RL Zoo settings", "entries": list(read_entries(path))}

    def convert(
        self, source: Path, target: Path, env: str | None = None, algorithm: str | None = None
    ) -> Sequence[str]:
        import tomli_w

        from relayrl_format_sb3.zoo import check_converted, convert_entry

        _check_free(target)
        if target.suffix.lower() != ".toml":
            raise InputError(f"{target}: RL Zoo's settings become TOML. Give a name that ends in .toml.")
        tables, notes = convert_entry(source, env, algorithm)
        try:
            text = tomli_w.dumps(tables).encode()
        except (TypeError, UnicodeEncodeError) as cause:
            raise InputError(f"{source}: it has a value that TOML cannot hold ({cause}). Mend it.") from cause
        notes += check_converted(tomllib.loads(text.decode()), source)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(target) as path:
                path.write_bytes(text)
        except OSError as cause:
            raise InputError(f"{target}: cannot be written ({cause.strerror}). Give another name.") from cause
        return notes

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        raise InputError(f"{path} is settings, and holds no trajectories. Give CSV or Arrow files.")
