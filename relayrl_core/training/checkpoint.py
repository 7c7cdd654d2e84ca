"""A checkpoint: one safetensors file, with JSON in its header."""

import json
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import safetensors
import safetensors.numpy

from relayrl_core.data.files import atomic_path
from relayrl_core.errors import ModelError
from relayrl_core.plugins.learner import State

FORMAT_VERSION = 2


@attrs.frozen(eq=False)
class Checkpoint:
    algorithm: str
    task: dict[str, Any]
    counters: dict[str, Any]
    seconds: float
    state: State

    def write(self, file: Path) -> None:
        header = attrs.asdict(self, recurse=False) | {
            "state": dict(self.state.values),
            "format_version": self.state.version,
        }
        # safetensors writes an array's memory as it lies, whatever its strides.
        arrays = {name: np.asarray(array, order="C") for name, array in self.state.arrays.items()}
        with atomic_path(file) as partial:
            try:
                safetensors.numpy.save_file(arrays, partial, {"relayrl": json.dumps(header)})
            except safetensors.SafetensorError as cause:
                raise OSError(str(cause)) from cause

    @classmethod
    def read(cls, file: Path, arrays: bool = True) -> "Checkpoint":
        try:
            with safetensors.safe_open(file, "numpy") as opened:
                header = json.loads(opened.metadata()["relayrl"])
                if (version := header.pop("format_version")) > FORMAT_VERSION:
                    raise ModelError(
                        f"{file}: the checkpoint has format version {version}, and this release reads up to "
                        f"{FORMAT_VERSION}. Upgrade relayrl-core."
                    )
                names = opened.keys() if arrays else []
                state = State({name: opened.get_tensor(name) for name in names}, header.pop("state"), version)
            return cls(state=state, **header)
        except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError) as cause:
            raise ModelError(
                f"{file}: the checkpoint is damaged ({cause}). Restore it, or begin another run with "
                f'run.start_from = "{file.parent / "model"}".'
            ) from cause
