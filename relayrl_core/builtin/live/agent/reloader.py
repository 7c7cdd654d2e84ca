"""Applies changes in an agent's config file and model file while it runs."""

import logging
from pathlib import Path
from typing import Any

from relayrl_core import Config, ConfigError, ConfigSource, read_document
from relayrl_core.builtin.live.agent.registry import ActorRegistry
from relayrl_core.builtin.live.agent.state import AgentState, read_agent_config
from relayrl_core.builtin.live.tables import AgentConfig
from relayrl_core.builtin.live.watcher import Ticker, Watch

_log = logging.getLogger("relayrl")


class Reloader:
    """Make the reloader before the model is loaded, so that no change is missed. Callers hold the state's lock."""

    def __init__(self, source: ConfigSource, model_path: Path | None) -> None:
        self.source, self.model_path = source, model_path
        self.config_watch = Watch("config", self._config_path, self._apply_config)
        self.model_watch = Watch("model", lambda: self.model_path, self._apply_model)

    def start(self, state: AgentState, actors: ActorRegistry) -> None:
        self._state, self._actors, self._running = state, actors, True
        self._routers = state.config[AgentConfig].routers
        """The number of routers that the config file last gave."""
        self._ticker = Ticker("watcher", lambda: state.config[AgentConfig].watch_seconds, self._poll)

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
        if not self._state.config[AgentConfig].learn:
            self.model_watch.poll()

    def _apply_model(self, path: Path) -> None:
        self._state.team.reload_default(path, list(self._actors))

    def follow_config(self, path: Path) -> None:
        self._apply_config(path)
        self.source = path.absolute()
        self.config_watch.catch_up()

    def _apply_config(self, path: Path) -> None:
        if not read_document(path).tables:
            raise ConfigError(f"{path}: the file is empty, as it is while being written. Give it a table.")
        config = read_agent_config(path)
        new, old = config[AgentConfig], self._state.config[AgentConfig]
        if new.model is not None and new.model != old.model:
            if new.model.exists():
                self._state.team.reload_default(new.model, list(self._actors), chosen=True)
            else:
                _log.warning("%s: there is no model at %s yet. It is watched for.", path, new.model)
        if new.model != old.model:
            self.model_path = new.model
            self.model_watch.catch_up()
        # Only a change in the file overrules `scale_throughput`.
        routers = old.routers if new.routers == self._routers else new.routers
        self._routers = new.routers
        self.change(model=new.model, watch_seconds=new.watch_seconds, routers=routers)
        if waiting := [key for key in _differences(config, self._state.config) if key != "agent.routers"]:
            _log.warning("%s: changes to %s need restart() to take effect.", path, ", ".join(waiting))

    def change(self, **settings: Any) -> None:
        """Sets keys of `[agent]` that can change without a restart."""
        state = self._state
        state.config = state.config.changed(AgentConfig, **settings)
        state.outputs.routers.resize(state.config[AgentConfig].routers)
        self._ticker.reschedule()


def _differences(new: Config, old: Config) -> list[str]:
    """The keys in which the two differ."""
    ours, theirs, keys = new.to_tables(), old.to_tables(), []
    for name in ours | theirs:
        a, b = ours.get(name), theirs.get(name)
        if isinstance(a, dict) and isinstance(b, dict):
            keys += [f"{name}.{key}" for key in a | b if a.get(key) != b.get(key)]
        elif a != b:
            keys.append(name)
    return keys
