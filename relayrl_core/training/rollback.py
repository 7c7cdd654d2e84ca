"""Takes a run back to an earlier checkpoint's weights."""

import contextlib
from pathlib import Path

import attrs

from relayrl_core.acting.loading import load_models
from relayrl_core.config.checking import check_config
from relayrl_core.config.document import read_document
from relayrl_core.errors import InputError
from relayrl_core.model.best import Lead
from relayrl_core.plugins.environment import Task
from relayrl_core.plugins.learner import State
from relayrl_core.training.checkpoint import REPLAY, Checkpoint, in_replay
from relayrl_core.training.folder import WEIGHTS_FILE, RunFolder
from relayrl_core.training.run import Run, build_learner
from relayrl_core.training.settling import keep_stored_settings


def roll_back(path: Path, steps: int) -> dict[str, int]:
    """The replay stays, and so do the counts. The weights that are left become an earlier checkpoint."""
    with contextlib.closing(RunFolder(path)) as folder:
        if not folder.checkpoint.is_file():
            raise InputError(f"{path} has no checkpoint. Give the folder of a run.")
        folder.lock()
        if steps not in (kept := folder.earlier_steps()):
            remedy = (
                f"Choose one of: {', '.join(map(str, kept))}."
                if kept
                else "Set run.keep, so that some are kept."
            )
            raise InputError(f"{path} has no earlier checkpoint at {steps} steps. {remedy}")
        document = read_document(folder.config).without(
            "sinks", "monitors", "transport", "codecs", "collectors"
        )
        config = keep_stored_settings(check_config(document, ["algorithm.name"]), folder)
        task = Task.from_json(Checkpoint.read(folder.checkpoint, lambda _: False).task)
        if (weights := folder.earlier(steps) / WEIGHTS_FILE).is_file():
            earlier = Checkpoint.read(weights).state
        else:  # The first release kept only the model, so the critics begin anew.
            learner = build_learner(config, task)
            learner.start_from(load_models(folder.earlier(steps)), None)
            earlier = learner.state()
        run = Run(config, task, folder, None)
        run.trainer.replace_state(_with_replay(earlier, Checkpoint.read(folder.checkpoint, in_replay).state))
        folder.keep_earlier(run.trainer.steps, len(kept) + 1)
        run.write()
        Lead.remove(folder.best)  # The run's folder now stands for the weights that were asked for.
        folder.release_versions()
        return {"steps": run.trainer.steps, "version": run.trainer.version}


def _with_replay(earlier: State, present: State) -> State:
    arrays = {name: array for name, array in earlier.arrays.items() if not in_replay(name)}
    replay = {REPLAY: present.values[REPLAY]} if REPLAY in present.values else {}
    return attrs.evolve(earlier, arrays=arrays | dict(present.arrays), values={**earlier.values, **replay})
