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
        self._run, self._table = run, run.config.run

    def on_begin(self) -> None:
        if self._table.keep_spread and not self._run.trainer.steps:
            if (first := earlier_folder(self._run.folder, 0)).exists():
                discard_folder(first)  # A run without steps may have been given other weights since.
            keep_earlier(self._run.folder, 0, self._table.keep, spread=True)

    def on_replacing(self) -> None:
        keep_earlier(self._run.folder, self._run.saver.saved_step, self._table.keep, self._table.keep_spread)


def earlier_folder(run: RunFolder, steps: int) -> Path:
    return run.earlier / f"{steps:012d}"


def earlier_steps(run: RunFolder) -> list[int]:
    return sorted(int(path.name) for path in run.earlier.glob("[0-9]" * 12))


def keep_earlier(run: RunFolder, steps: int, keep: int, spread: bool = False) -> None:
    """Copies the saved model and the checkpoint without its replay, before newer ones replace them."""
    if (target := earlier_folder(run, steps)).exists():
        return
    with new_folder(target) as partial:
        shutil.copytree(run.model, partial)
        with contextlib.suppress(ModelError):  # A damaged bundle is kept as it is, and must not stop a save.
            upgrade_bundles(partial)
        run.copy_weights(partial)
    kept = earlier_steps(run)
    while len(kept) > keep:
        discard_folder(earlier_folder(run, kept.pop(_least_missed(kept) if spread else 0)))


def _least_missed(kept: list[int]) -> int:
    """The place of the checkpoint whose loss leaves the smallest gap for its age. The first and the last stay."""
    return min(
        range(1, len(kept) - 1),
        key=lambda n: (kept[n + 1] - kept[n - 1]) / (kept[-1] - kept[n]),
        default=0,
    )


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
