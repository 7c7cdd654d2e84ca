"""`run.keep`: copies of a run's earlier models, in earlier/STEPS, for `relayrl rollback`."""

import contextlib
import shutil
from pathlib import Path

from relayrl_core import (
    Callback,
    Model,
    ModelError,
    Run,
    RunFolder,
    discard_folder,
    new_folder,
    read_bundle,
    registry,
)


class KeepEarlier(Callback):
    def __init__(self, run: Run) -> None:
        self._run = run

    def on_replacing(self) -> None:
        keep_earlier(self._run.folder, self._run.saver.saved_step, self._run.config.run.keep)


def earlier_folder(run: RunFolder, steps: int) -> Path:
    return run.earlier / f"{steps:012d}"


def earlier_steps(run: RunFolder) -> list[int]:
    return sorted(int(path.name) for path in run.earlier.glob("[0-9]" * 12))


def keep_earlier(run: RunFolder, steps: int, keep: int) -> None:
    """Copies the saved model and the checkpoint without its replay, before newer ones replace them."""
    if (target := earlier_folder(run, steps)).exists():
        return
    with new_folder(target) as partial:
        shutil.copytree(run.model, partial)
        with contextlib.suppress(ModelError):  # A damaged bundle is kept as it is, and must not stop a save.
            upgrade_bundles(partial)
        run.copy_weights(partial)
    for old in earlier_steps(run)[:-keep]:
        discard_folder(earlier_folder(run, old))


def upgrade_bundles(folder: Path) -> list[Path]:
    """Rewrites each masked bundle under `folder` as one file, whose mask is required. Returns the changed bundles."""
    changed = []
    for described in sorted(path for path in folder.rglob("*") if path.name.lower() == "metadata.json"):
        file, data, metadata = read_bundle(described)
        has_copy = file.name != "model.masked.onnx" and file.with_name("model.masked.onnx").exists()
        if (
            metadata is not None
            and metadata.meaning is not None
            and (has_copy or registry().hook.relayrl_upgrade_graph(data=data))
        ):
            changed.append(Model(data, metadata).save(described.parent))
    return changed
