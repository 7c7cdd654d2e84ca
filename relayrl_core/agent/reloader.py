"""Applies changes in an agent's config file and model file while it runs."""

import logging
from pathlib import Path
from typing import Any

import attrs

from relayrl_core.agent.registry import ActorRegistry
from relayrl_core.agent.state import AgentState, check_agent_config
from relayrl_core.agent.watcher import Ticker, Watch
from relayrl_core.config.document import ConfigSource, read_document
from relayrl_core.errors import ConfigError

_log = logging.getLogger("relayrl")


class Reloader:
    """Make it before the model is loaded, so that no change is missed. Callers hold the state's lock."""

    def __init__(self, source: ConfigSource, model_path: Path | None) -> None:
        self.source, self.model_path = source, model_path
        self.config_watch = Watch("config", self._config_path, self.apply_config)
        self.model_watch = Watch("model", lambda: self.model_path, self._apply_model)

    def start(self, state: AgentState, actors: ActorRegistry) -> None:
        self._state, self._actors, self._running = state, actors, True
        self._routers = state.config.agent.routers
        """As the config last gave it."""
        self._ticker = Ticker("watcher", lambda: state.config.agent.watch_seconds, self._poll)

    def stop(self) -> None:
        self._running = False
        self._ticker.stop()

    def _config_path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    def _poll(self) -> None:
        with self._state.lock:
            if self._running:
                self.config_watch.poll()
                self.poll_model()

    def poll_model(self) -> None:
        if not self._state.config.agent.learn:
            self.model_watch.poll()

    def _apply_model(self, path: Path) -> None:
        self._state.reload_default(path, self._actors)

    def apply_config(self, path: Path) -> None:
        document = read_document(path)
        if not document.tables:
            raise ConfigError(f"{path}: the file is empty, as it is while being written. Give it a table.")
        new, old = check_agent_config(document), self._state.config
        if new.agent.model is not None and new.agent.model != old.agent.model:
            if new.agent.model.exists():
                self._state.reload_default(new.agent.model, self._actors, chosen=True)
            else:
                _log.warning("%s: there is no model at %s yet. It is watched for.", path, new.agent.model)
        if new.agent.model != old.agent.model:
            self.model_path = new.agent.model
            self.model_watch.catch_up()
        # Only a change in the file overrules `scale_throughput`.
        routers = old.agent.routers if new.agent.routers == self._routers else new.agent.routers
        self._routers = new.agent.routers
        self.change(model=new.agent.model, watch_seconds=new.agent.watch_seconds, routers=routers)
        if waiting := [key for key in new.differences(self._state.config) if key != "agent.routers"]:
            _log.warning("%s: changes to %s need restart() to take effect.", path, ", ".join(waiting))

    def change(self, **settings: Any) -> None:
        """Sets keys of `[agent]` that can change without a restart."""
        state = self._state
        state.config = attrs.evolve(state.config, agent=attrs.evolve(state.config.agent, **settings))
        state.outputs.routers.resize(state.config.agent.routers)
        self._ticker.reschedule()
