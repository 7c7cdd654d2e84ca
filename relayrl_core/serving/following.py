"""Keeps an inference server's model current, from a watched path or a training server."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from relayrl_core.agent.handles import ModelHandle, ModelHandles
from relayrl_core.agent.watcher import Ticker, Watch
from relayrl_core.config.config import Config
from relayrl_core.errors import ConfigError, ModelError
from relayrl_core.link.client import Client, one_at_a_time
from relayrl_core.link.served import ServedModel
from relayrl_core.link.wire import Wire
from relayrl_core.model.model import Model

_log = logging.getLogger("relayrl")


class _CurrentModel:
    """A model is checked as an actor's would be, and only then replaces the old one."""

    def __init__(self, config: Config) -> None:
        self._handles, self._learned = ModelHandles(config.agent, None, None), config.agent.learn
        self._handle = ModelHandle(config.run.device, follows=True)
        self.served: ServedModel | None = None

    def load(self, path: Path) -> None:
        if model := self._handles.load_changed(path, self._handle.model):
            _log.info("Serving version %d, from %s.", self._use(model), path)

    def take(self, models: dict[str, Model]) -> None:
        if len(models) > 1:
            raise ModelError(f"it has several policies ({', '.join(models)}), and a server serves one.")
        self._use(*models.values())

    def _use(self, model: Model) -> int:
        handle = ModelHandle(self._handle.device, True, self._handle.model, self._handle.policy)
        self._handles.swap([handle], model)
        assert handle.policy is not None
        self.served, self._handle = ServedModel(handle.policy, model.metadata, self._learned), handle
        return handle.policy.version


@contextlib.contextmanager
def follow_model(config: Config, wire: Wire) -> Iterator[Callable[[], ServedModel | None]]:
    table, present = config.agent, _CurrentModel(config)
    if table.learn:
        greeting, patience = {"task": None, "paced": False}, config.link.connect_seconds
        _log.info("Following the training server's model.")
        client = Client(config.connector("training"), wire, greeting, one_at_a_time, present.take, patience)

        def latest() -> ServedModel | None:
            if client.failure is not None:
                raise client.failure
            return present.served

        with contextlib.closing(client):
            yield latest
        return
    if table.model is None:
        raise ConfigError(
            f"{config.label}: there is no model to serve. Set agent.model to a bundle or a run, "
            "or agent.learn = true to follow a training server."
        )
    watch = Watch("model", lambda: table.model, present.load)
    present.load(table.model)
    ticker = Ticker("watcher", lambda: table.watch_seconds, watch.poll)
    try:
        yield lambda: present.served
    finally:
        ticker.stop()
