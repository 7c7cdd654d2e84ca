"""`relayrl rollback`: takes a run back to an earlier checkpoint's weights."""

import argparse
import contextlib
from pathlib import Path

from relayrl_core import (
    Answer,
    Checkpoint,
    InputError,
    Run,
    RunConfig,
    RunFolder,
    State,
    Task,
    build_learner,
    check_config,
    check_own_run,
    load_models,
    read_document,
)
from relayrl_core.builtin.tools.earlier import earlier_folder, earlier_steps, keep_earlier


def run(arguments: argparse.Namespace) -> Answer:
    """The replay stays, and so do the counts. The weights that are left behind become an earlier checkpoint."""
    with contextlib.closing(RunFolder(arguments.folder)) as folder:
        if not folder.checkpoint.is_file():
            raise InputError(f"{folder.path} has no checkpoint. Give the folder of a run.")
        folder.lock()
        if arguments.to not in (kept := earlier_steps(folder)):
            remedy = (
                f"Choose one of: {', '.join(map(str, kept))}."
                if kept
                else "Set run.keep, so that some are kept."
            )
            raise InputError(f"{folder.path} has no earlier checkpoint at {arguments.to} steps. {remedy}")
        document = read_document(folder.config).without(
            "sinks", "monitors", "transport", "codecs", "collectors"
        )
        config = check_config(document, ["algorithm.name"]).changed(RunConfig, eval_steps=None)
        if not arguments.trust:
            check_own_run(config)
        resumed = Run(config, Task.from_json(folder.read_header().task), folder)
        trainer = resumed.trainer
        trainer.learner.restore(_earlier_state(resumed, earlier_folder(folder, arguments.to)))
        trainer.note_new_weights()
        with folder.writing():
            keep_earlier(folder, trainer.steps, len(kept) + 1)
            resumed.saver.write_checkpoint()
            resumed.saver.write_models()
            folder.lead.unlink(missing_ok=True)  # Loading the run must now give these weights, and not best/.
            folder.release_versions()
    text = f"The run has the weights of step {arguments.to:,} again, as version {trainer.version}."
    facts = {"steps": trainer.steps, "version": trainer.version}
    return Answer(facts, f"{text} Continue it with --resume, from step {trainer.steps:,}.")


def _earlier_state(resumed: Run, earlier: Path) -> State:
    """The state that is kept in `earlier`, with the run's present replay."""
    if (weights := RunFolder(earlier).weights).is_file():
        state = Checkpoint.read(weights).state
    else:  # Only the model was kept, so the critics begin anew.
        learner = build_learner(resumed.config, resumed.task)
        learner.start_from(load_models(earlier), None)
        state = learner.state()
    present = Checkpoint.read(resumed.folder.checkpoint, Checkpoint.in_replay).state
    arrays = {name: array for name, array in state.arrays.items() if not Checkpoint.in_replay(name)}
    replay = {name: value for name, value in present.values.items() if name == "replay"}
    return State(arrays | dict(present.arrays), {**state.values, **replay})
