"""What `relayrl serve` hands to a server plugin."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from relayrl_core import (
    Config,
    ConfigError,
    Endpoint,
    InputError,
    Model,
    ModelError,
    Monitors,
    Report,
    RunFolder,
    Service,
    Task,
    Wire,
    find_task,
    load_models,
)
from relayrl_core.builtin.live.agent.handles import ModelHandle, ModelHandles
from relayrl_core.builtin.live.agent.seeding import Seeding
from relayrl_core.builtin.live.learner.opening import open_live_run
from relayrl_core.builtin.live.learner.service import TrainingService
from relayrl_core.builtin.live.link.client import Client, connector, one_at_a_time
from relayrl_core.builtin.live.link.receiver import unknown_ticket
from relayrl_core.builtin.live.link.served import ServedModel
from relayrl_core.builtin.live.serving.served_agent import ServedAgent
from relayrl_core.builtin.live.tables import AgentConfig, LinkConfig, ServerConfig
from relayrl_core.builtin.live.watcher import Ticker, Watch, should_replace

_log = logging.getLogger("relayrl")


class StoppedEarly(BaseException):
    """A signal came before the server had anything to serve."""


class _CurrentModel:
    """A model is checked as an actor's would be, and only then replaces the old one."""

    def __init__(self, config: Config) -> None:
        self._handles, self._config = ModelHandles(config, None, None), config
        self._handle = ModelHandle(config.run.device, follows=True)
        self.served: ServedModel | None = None

    def load(self, path: Path) -> None:
        models, old = load_models(path, self._config.backend), self._handle.model
        if should_replace(path, models, [old] if old else []):
            _log.info("Serving version %d, from %s.", self.take(models), path)

    def take(self, models: dict[str, Model]) -> int:
        """Returns the version that is now served."""
        model, *others = models.values()
        if others:
            raise ModelError(f"it has several policies ({', '.join(models)}), and a server serves one.")
        handle = attrs.evolve(self._handle)
        self._handles.swap([handle], model)
        assert handle.policy is not None
        self.served = ServedModel(handle.policy, model.metadata, self._config[AgentConfig].learn)
        self._handle = handle
        return handle.policy.version


@attrs.frozen(eq=False)
class ServerContext:
    """A config's transport, codecs, learner and model, ready for a server to put together."""

    _config: Config
    _resume: bool
    _on_progress: Callable[[Report], Any] | None
    interrupted: Callable[[], bool]
    wire: Wire

    @contextlib.contextmanager
    def listen(self, service: Service) -> Iterator[Endpoint]:
        config = self._config
        (transport,) = config.choices["transport"]
        with contextlib.closing(transport.build(config.context()).listen(service)) as endpoint:
            _log.info("Serving %s over %s.", service, transport.name)
            yield endpoint

    def open_agent(self) -> ServedAgent:
        """The agent learns if the config has an algorithm or a transport, but no model and no inference server."""
        config, tables = self._config, self._config.to_tables()
        table = tables["agent"]
        table["learn"] |= (
            bool(config.algorithm or config.choice("transport"))
            and "model" not in table
            and table["inference"] == "local"
        )
        if table["learn"] and config.choice("transport") is not None:
            table.setdefault("queue_directory", str(Path(tables["run"]["out"], "queue")))
        return ServedAgent(tables)

    @property
    def max_batch(self) -> int:
        return self._config[ServerConfig].max_batch

    @contextlib.contextmanager
    def follow_model(self) -> Iterator[Callable[[], ServedModel | None]]:
        """Yields a function that gives the present model, which is swapped on another thread.

        The model is `agent.model`. With `agent.learn` it is the training server's, and None until the first arrives.
        """
        config = self._config
        table, present = config[AgentConfig], _CurrentModel(config)
        if table.learn:
            greeting, patience = {"task": None, "paced": False}, config[LinkConfig].connect_seconds
            _log.info("Following the training server's model.")
            connect = connector(config, "training")
            seeding, connected = Seeding({}), threading.Event()

            def take(models: dict[str, Model]) -> None:
                connected.wait()
                if seeding.admits(models, client.sender):
                    present.take(models)

            client: Client[Any] = Client(connect, self.wire, greeting, one_at_a_time, take, patience)
            connected.set()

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

    @contextlib.contextmanager
    def monitor(self, source: str) -> Iterator[Callable[[int, Mapping[str, float | None]], None]]:
        """Yields a function that shows a step and its metrics to the config's monitors."""
        with contextlib.closing(Monitors(self._config, source)) as monitors:
            yield monitors.record

    def train(self, endpoint: Endpoint) -> Report:
        """Learns from the endpoint's clients up to `run.steps`, or without it for ever, then lets them finish."""
        config = self._config
        if config.algorithm is None:
            raise ConfigError(
                f'{config.label}: algorithm.name is missing. Add it under [algorithm], such as name = "ppo".'
            )
        assert config.run.out is not None
        with contextlib.closing(RunFolder(config.run.out, self._resume)) as folder:
            folder.check_free()
            resumed, task = folder.checkpoint.exists(), self._find_task(endpoint, folder)
        with open_live_run(config, task, self._resume, self._on_progress) as run:
            # A piece is acknowledged only once it is stored, so no piece may wait for its episode's end.
            run.joiner = None
            run.ready()
            TrainingService(run, endpoint, self.wire).serve(
                lambda: run.trainer.finished or run.stopping, self.interrupted, linger=resumed
            )
        return run.reporter.report()

    def _find_task(self, endpoint: Endpoint, folder: RunFolder) -> Task:
        """The task of the config, or else of the checkpoint, or else of the first client."""
        if (given := find_task(self._config)) is not None:
            return given
        if folder.checkpoint.exists():
            return Task.from_json(folder.read_header().task)
        _log.info("The config has no env.id, so the first client's spaces are taken.")
        while not self.interrupted():
            if (received := endpoint.receive(0.1)) is not None:
                try:
                    # An "unreadable" passes no codec, so only a "hello" shows that its sender has the key.
                    message = self.wire.decode(received[1])
                    if message.kind == "hello" and (task := message.fields.get("task")) is not None:
                        return Task.from_json(task)
                    if message.kind in ("batch", "ping"):  # From a client of an earlier server.
                        endpoint.send(self.wire.encode(unknown_ticket(message)), received[0])
                except InputError as cause:
                    _log.warning("A frame is refused: %s.", cause)
                    endpoint.send(self.wire.refusal(cause), received[0])
        raise StoppedEarly
