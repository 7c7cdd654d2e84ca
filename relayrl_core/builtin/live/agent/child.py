"""An agent's child learner, which starts once the run's folder is free."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from relayrl_core import (
    Children,
    Config,
    ConfigError,
    Model,
    ModelError,
    RelayError,
    RunFolder,
    Task,
    load_models,
    new_folder,
    save_models,
    write_job,
)
from relayrl_core.builtin.live.learner.opening import needs_seed
from relayrl_core.builtin.live.tables import AgentConfig
from relayrl_core.builtin.live.watcher import Watch, with_own_version

SECONDS_TO_ANSWER = 120.0


class ChildLearner:
    """During a rolling deploy, two agents may have the same run folder.

    The second agent waits for the folder, and meanwhile acts on the run's saved model, unless it has `first`
    models.
    """

    def __init__(
        self,
        config: Config,
        task: Task,
        first: Mapping[str, Model],
        use_models: Callable[[dict[str, Model]], None],
    ) -> None:
        config = config.with_folder(None)
        assert config.run.out is not None
        self.folder, self._first = RunFolder(config.run.out), first if config.run.start_from is None else {}
        self._config, self._task = config, task
        self._write_job(seed=self._needs_seed())  # Refuses now what would be refused once the folder is free.
        self._claim = RunFolder(config.run.out, lock=".agent.lock")
        self._lock, self._closed = threading.Lock(), False
        self.process: Children | None = None

        def use_saved(path: Path) -> None:
            use_models({name: with_own_version(model) for name, model in load_models(path).items()})

        self._watch = Watch("model", lambda: None if first else self.folder.model, use_saved)
        self._watch.forget()
        self._try_starting()

    def _needs_seed(self) -> bool:
        return bool(self._first) and needs_seed(self.folder, self._first)

    def _run_of_first(self) -> RunFolder | None:
        """The run at or around `agent.model`, if that run's last models are the agent's first ones."""
        path, ids = self._config[AgentConfig].model, {model.id for model in self._first.values()}
        for run in map(RunFolder, () if path is None else (path, path.parent)):
            with contextlib.suppress(ModelError):
                if run.checkpoint.is_file() and {m.id for m in load_models(run.model).values()} == ids:
                    return run
        return None

    def _write_job(self, seed: bool) -> bytes:
        tables = ("run", "env", "eval", "algorithm", "data")  # `data.columns` is for `algorithm.replay_from`.
        start = str(self.folder.start) if seed else None
        # A job spells out every default, so the child could not tell which keys the user left out.
        given = self._config[AgentConfig].model or (self.folder.start if seed else None)
        config = self._config.changed(AgentConfig, model=given).for_training(live=True)
        return write_job(config, tables, task=self._task.to_json(), start=start)

    def _try_starting(self) -> None:
        with self._lock:
            if self.process or self._closed:
                return
            # If the folder cannot be written, the child starts anyway and reports the error, like any other.
            with contextlib.suppress(ConfigError), contextlib.closing(self.folder):
                # Even with no other agent, another program may hold the folder, or an old learner may still be saving.
                if not (self._claim.try_lock() and self.folder.try_lock()):
                    self._claim.close()
                    return
            if seed := self._needs_seed():
                with new_folder(self.folder.start) as partial:
                    save_models(self._first, partial)
                    if (source := self._run_of_first()) is not None:
                        source.copy_weights(partial)
            work = "relayrl_core.builtin.live.learner.child:learn"
            self.process = Children(work, [self._write_job(seed)], "learner", SECONDS_TO_ANSWER, persist=True)

    def use_saved_models(self) -> None:
        """Hands the run's saved models to `use_models`, if there are any and the agent was given none."""
        self._watch.poll()

    def connect(self) -> Children:
        self._try_starting()
        if self.process is None:
            self.use_saved_models()
            raise RelayError(
                f"{self.folder.path} is in use by another process. This agent takes it once it is free."
            )
        return self.process

    def close(self) -> None:
        with self._lock, contextlib.closing(self._claim):
            self._closed = True
            if self.process is not None:
                self.process.close()
                self.process.raise_closing_error()
