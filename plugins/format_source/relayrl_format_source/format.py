"""What `relayrl convert` calls."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relayrl_core import InputError, Model, Trajectory, write_atomically


class SourceFiles:
    """Source files are written and never read, so this format recognises no path."""

    model_suffixes = (".h", ".mjs", ".cs")

    def write_model(self, model: Model, target: Path) -> Sequence[str]:
        # Every `convert` and `inspect` builds all formats, and few of them should wait for onnx.
        from relayrl_format_source.printers import print_source

        text, note = print_source(model, target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, text.encode("ascii"))
        except OSError as cause:
            raise InputError(f"{target}: cannot be written ({cause.strerror}). Give another path.") from cause
        return [note]

    def recognises(self, path: Path) -> bool:
        return False

    def describe(self, path: Path) -> Mapping[str, Any]:
        raise _unreadable(path)

    def convert(self, source: Path, target: Path) -> Sequence[str]:
        raise _unreadable(source)

    def trajectories(self, path: Path) -> Iterator[Trajectory]:
        raise _unreadable(path)


def _unreadable(path: Path) -> InputError:
    return InputError(f"{path}: a source file cannot be read back. Give the model that it was made from.")
