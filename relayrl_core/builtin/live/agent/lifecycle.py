"""Starts, restarts and shuts down the threads, links and files behind an `Agent`."""

import atexit
import contextlib
import itertools
import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from relayrl_core import Config, ConfigSource, ModelSource, RelayError, after_fork
from relayrl_core.builtin.live.agent.decisions import Decisions, ledger_path
from relayrl_core.builtin.live.agent.inference_client import InferenceClient
from relayrl_core.builtin.live.agent.outputs import Outputs
from relayrl_core.builtin.live.agent.registry import ActorRegistry
from relayrl_core.builtin.live.agent.reloader import Reloader
from relayrl_core.builtin.live.agent.state import AgentState, first_models, make_team, read_agent_config
from relayrl_core.builtin.live.agent.team import SpacePairs, Team
from relayrl_core.builtin.live.tables import AgentConfig
from relayrl_core.builtin.live.watcher import Ticker

_SHUT_DOWN = "the agent is shut down. Call restart, or make a new Agent."
_FORKED = "the agent was made before this process was forked. Make one after the fork."


class Lifecycle:
    def __init__(self, source: ConfigSource, model: ModelSource | None, spaces: SpacePairs) -> None:
        config, self.actors = read_agent_config(source), ActorRegistry()
        self.state = AgentState(self.actors.__len__)
        given_path = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
        self.reloader = Reloader(
            config.file.absolute() if config.file else source,
            config[AgentConfig].model if model is None else given_path,
        )
        models, path = first_models(config, model)
        team = make_team(config, spaces, models)
        if models:
            team.set_default(models)
        self.state.configure(config, team, _inference_client(config, team), Outputs(config), path)
        self._start()
        after_fork(self._after_fork)

    def _start(self) -> None:
        state = self.state
        try:
            state.connect()
        except BaseException:
            state.outputs.close()
            raise
        self.stopped: str | None = None
        """Why the agent cannot be used any more. None while it is running."""
        self._finished = False
        self.decisions: Decisions | None = None
        # Decisions that an earlier process left open must close, even if this one makes none.
        if (left := ledger_path(state.config)) is not None and left.exists() and None in state.team.roles:
            self.deciding()
        needed = state.config[AgentConfig].learn or state.outputs.drafts or state.outputs.monitors
        self._timer = Ticker(
            "timer", lambda: state.config[AgentConfig].send_seconds if needed else 0, self._tick
        )
        self.reloader.start(state, self.actors)
        atexit.register(self._at_exit)

    def check_running(self) -> None:
        if self.stopped:
            raise RelayError(f"That is not possible: {self.stopped}")

    @contextlib.contextmanager
    def changing(self) -> Iterator[AgentState]:
        with self.state.lock:
            self.check_running()
            yield self.state

    def deciding(self) -> Decisions:
        with self.changing() as state:
            self.decisions = self.decisions or Decisions(state)
            return self.decisions

    def restart(self, source: ConfigSource | None) -> None:
        """The new parts are made before the shutdown, so that a bad config leaves the agent running as it was."""
        state, reloader = self.state, self.reloader
        with state.lock:
            config = read_agent_config(reloader.source if source is None else source)
            reloader.poll_model()
            before, now = state.config[AgentConfig], config[AgentConfig]
            moved = now.model != before.model or (
                not before.uses_local_model and now.model == reloader.model_path
            )
            models, path = first_models(config, None) if moved else ({}, None)
            team = make_team(config, state.team.spaces, models or state.team.models)
            # The same learner will send its model again, with its own version. A different learner starts from
            # the present model.
            same_learner = now.learn and _learner_of(config) == _learner_of(state.config)
            if models := models or ({} if same_learner else state.team.models):
                team.set_default(models)
            for role, handles in team.roles.items():
                handles.pinned = state.team.roles[role].pinned
            inference = _inference_client(config, team)
            fresh = {
                actor: team.roles[actor.label.agent].place(
                    actor.handle.device, None if actor.handle.follows else actor.handle.model, n
                )
                for n, actor in enumerate(self.actors)
            }
            state.configure(config, team, inference, self._replace_outputs(config), path)
            if source is not None:
                reloader.source = config.file.absolute() if config.file else source
            reloader.config_watch.catch_up()
            if moved:
                reloader.model_path = now.model
                reloader.model_watch.catch_up()
            self._start()
            for actor, handle in fresh.items():
                with actor.lock:
                    actor.handle = handle
                    actor.open()

    def _replace_outputs(self, config: Config) -> Outputs:
        """Shuts the agent down, and returns new outputs whose memory sink holds what the old one did."""
        outputs = Outputs(config)
        try:
            self.shutdown()
        except RelayError:
            outputs.close()
            raise
        if (old := self.state.outputs.memory) and (new := outputs.memory):
            for trajectory in itertools.chain.from_iterable(old.read(clear=True).values()):
                new.write(trajectory)
        return outputs

    def shutdown(self) -> None:
        state = self.state
        with state.lock:
            if self._finished:
                return
            self.stopped = _SHUT_DOWN
            self.reloader.stop()
            self._timer.stop()
            if state.inference is not None:
                state.inference.close()
            if state.outputs.learner is not None:
                state.outputs.learner.closing = True
            for actor in self.actors:
                self.actors.close(actor, _SHUT_DOWN)
            if self.decisions is not None:
                self.decisions.close(_SHUT_DOWN)
            self._show_monitors()
            state.outputs.close()
            self._finished = True
            atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        try:
            self.shutdown()
        except RelayError as cause:
            logging.getLogger("relayrl").error("The program is ending with steps unsaved: %s", cause)

    def _after_fork(self) -> None:
        """A fork has none of the agent's threads, so it can act but must not pretend to record."""
        state = self.state
        state.lock, self._finished, self.decisions = threading.RLock(), True, None
        if not self.stopped and (state.outputs.routers.sinks or state.outputs.learner or state.inference):
            self.stopped = _FORKED
        for actor in self.actors:
            actor.after_fork(self.stopped)

    def _tick(self) -> None:
        outputs = self.state.outputs
        draining = outputs.learner is not None and outputs.learner.draining
        if draining and self.decisions is not None:
            self.decisions.pass_on()
        try:
            outputs.unfinished.send()
        except RelayError as cause:
            outputs.routers.failure = cause  # The application's next call raises this.
        outputs.routers.flush_soon()  # An episode that ended since the last tick got no draft of its end.
        if draining and outputs.learner is not None:
            outputs.learner.finish()
        self._show_monitors()

    def metrics(self) -> dict[str, float]:
        state, actors = self.state, list(self.actors)
        versions = (policy.version for actor in actors if (policy := actor.handle.policy))
        metrics = state.outputs.metrics() | (state.inference.counts if state.inference else {})
        metrics |= ledger.counts if self.decisions and (ledger := self.decisions.ledger) else {}
        return metrics | {"actors": len(actors), "model_version": max(versions, default=state.team.version)}

    def _show_monitors(self) -> None:
        if monitors := self.state.outputs.monitors:
            metrics = self.metrics() | self.state.outputs.further_metrics()
            monitors.record(int(metrics["steps"]), metrics)


def _inference_client(config: Config, team: Team) -> InferenceClient | None:
    return None if config[AgentConfig].inference == "local" else InferenceClient(config, team.sole)


def _learner_of(config: Config) -> tuple[object, ...]:
    return config[AgentConfig].learn, config.run.out, config.choice("transport")
