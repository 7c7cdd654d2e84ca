"""Writes a run's checkpoint and models, reads them back, and knows what is on disk."""

import time
from collections.abc import Sequence
from typing import Any

import attrs

from relayrl_core.config.config import Config
from relayrl_core.data.arrays import Array
from relayrl_core.errors import ConfigError, InputError
from relayrl_core.model.loading import make_backend
from relayrl_core.model.model import Model
from relayrl_core.plugins.driving import Callback
from relayrl_core.plugins.environment import Task
from relayrl_core.training.checkpoint import DAMAGE, Checkpoint, damaged
from relayrl_core.training.folder import RunFolder, replace_models, save_models
from relayrl_core.training.starting import Lineage
from relayrl_core.training.trainer import Trainer


class Saver:
    """An *interim* save is one that the config did not ask for. `run.keep` keeps no copy of an interim save."""

    def __init__(
        self, config: Config, task: Task, folder: RunFolder, trainer: Trainer, callbacks: Sequence[Callback]
    ) -> None:
        assert config.algorithm is not None
        self._config, self._task, self._folder, self._trainer = config, task, folder, trainer
        self._algorithm, self._callbacks, self._table = config.algorithm.offer.name, callbacks, config.run
        self.lineage = Lineage()
        self.saved_step = self.saved_version = 0
        """The step count and the version of the last save."""
        self.has_new_weights = False
        """Whether the learner has unsaved weights that came from elsewhere, and not from an update."""
        self._was_interim = False
        self._full_step, self._full_at = 0, time.perf_counter()
        """The step and the time of the last save that was not interim."""

    @property
    def untrained(self) -> bool:
        """Whether the models still have their first, random weights."""
        return not (self._trainer.updates or self.lineage.seeded)

    def resume(self) -> Checkpoint:
        folder, saved = self._folder, Checkpoint.read(self._folder.checkpoint)
        try:
            if saved.algorithm != self._algorithm:
                raise ConfigError(f'algorithm.name was "{saved.algorithm}" and is now "{self._algorithm}".')
            if saved.task != self._task.to_json():
                raise ConfigError("the environment's spaces are not those that it was trained on.")
            self._trainer.learner.restore(saved.state)
            self.saved_version = saved.counters["version"]
            self._was_interim = saved.counters.get("interim", False)
            self._trainer.restore(saved.counters, saved.seconds, folder.first_version(self.saved_version))
            self.lineage = Lineage.read(saved.counters, has_start=folder.recorded_start() is not None)
        except DAMAGE as cause:  # Only a checkpoint without a checksum gets this far with damage.
            raise damaged(folder.checkpoint, repr(cause)) from cause
        except InputError as cause:
            raise ConfigError(
                f"{self._config.label}: the run cannot be resumed from {folder.checkpoint}: {cause} "
                "Undo the change, or choose another folder with --out."
            ) from cause
        self.saved_step = self._full_step = self._trainer.steps
        return saved

    @property
    def is_due(self) -> bool:
        run, steps = self._table, self._trainer.steps
        is_late = run.checkpoint_seconds and time.perf_counter() >= self._full_at + run.checkpoint_seconds
        has_passed = steps // run.checkpoint_steps > self._full_step // run.checkpoint_steps
        return (has_passed or bool(is_late and steps > self._full_step)) and not self._trainer.finished

    def save(self, interim: bool = False) -> None:
        trainer = self._trainer
        if trainer.steps == self._full_step and not self.has_new_weights:
            return
        with self._folder.writing():
            trainer.drain()
            # A model that no longer gives finite outputs must not replace one that does.
            backend = make_backend(self._config.backend)
            for model in trainer.models().values():
                model.open(backend)
            if self.saved_step and not self._was_interim and trainer.steps > self.saved_step:
                for callback in self._callbacks:
                    callback.on_replacing()
            if trainer.is_consistent:
                self.write_checkpoint(interim)
            self.write_models()
        self.saved_step = trainer.steps
        if not interim:
            self._full_step, self._full_at = trainer.steps, time.perf_counter()

    def write_checkpoint(self, interim: bool = False) -> None:
        trainer = self._trainer
        counters = trainer.counters() | attrs.asdict(self.lineage) | {"interim": interim}
        arrays: dict[str, Array] = {}
        for own_counters, own_arrays in (callback.waiting_steps() for callback in self._callbacks):
            counters |= own_counters
            arrays |= own_arrays
        task, state = self._task.to_json(), trainer.learner.state()
        checkpoint = Checkpoint(self._algorithm, task, counters, trainer.seconds, state, arrays)
        checkpoint.write(self._folder.checkpoint)
        self.saved_version, self._was_interim, self.has_new_weights = trainer.version, interim, False

    def write_models(self) -> None:
        # The folder appears whole, and is then never missing: programs may load it at any moment.
        save = save_models if self._folder.model.exists() else replace_models
        save(self.described_models(), self._folder.model)

    def described_models(self) -> dict[str, Model]:
        """The present models, each with an `origin` that says where it came from."""
        trainer, lineage = self._trainer, self.lineage
        origin: dict[str, Any] = {"algorithm": self._algorithm, "steps": trainer.steps}
        origin |= {"episodes": trainer.episodes, "version": trainer.version}
        origin |= {"run": lineage.run} if lineage.run else {}
        origin |= {"untrained": True} if self.untrained else {"seeded": True} if lineage.seeded else {}
        origin |= {"from_data": True} if self._config.data.path else {}
        for callback in self._callbacks:
            origin |= callback.origin()
        return {
            name: model.with_origin({**model.origin, **origin}) for name, model in trainer.models().items()
        }
