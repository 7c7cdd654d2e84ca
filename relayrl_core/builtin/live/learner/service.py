"""Training on experience that arrives over the link."""

import logging
import time
import uuid
from collections.abc import Callable
from typing import cast

import attrs
import numpy as np

from relayrl_core import (
    Batch,
    Bytes,
    Endpoint,
    Experience,
    Flags,
    InputError,
    Learner,
    Message,
    RelayError,
    Run,
    ThrottledLog,
    Wire,
)
from relayrl_core.builtin.live.activity.returns import Returns
from relayrl_core.builtin.live.decisions.ledger import FILE_NAME, Ledger, closed_experience
from relayrl_core.builtin.live.learner.opening import take_weights
from relayrl_core.builtin.live.learner.outliers import ValueScreen
from relayrl_core.builtin.live.learner.saving import InterimSaves, recorded_spaces
from relayrl_core.builtin.live.learner.screening import OwnModels, Repeats, SkipFailedUpdates, keep_only
from relayrl_core.builtin.live.link.payloads import Schema, model_message, read_seed
from relayrl_core.builtin.live.link.receiver import Receiver
from relayrl_core.builtin.live.link.sender import HEARTBEAT_SECONDS, Terms
from relayrl_core.builtin.live.tables import RewardsConfig

_SECONDS_TO_ANSWER, _SECONDS_TO_CLOSE = 0.02, 0.1
_FEWEST_OFF_POLICY_STEPS = 32
_log = logging.getLogger("relayrl")


class TrainingService:
    """One thread receives, stores, learns and answers in turn, so that senders are paced by the learner."""

    def __init__(self, run: Run, endpoint: Endpoint, wire: Wire, live: bool = True) -> None:
        """If `live`, an update that fails is skipped. Otherwise it ends the run."""
        saved = (each.repeats for each in run.callbacks if isinstance(each, InterimSaves))
        self._repeats, self._own, self._log = next(saved, Repeats()), OwnModels(), ThrottledLog(first=100)
        self._values = ValueScreen(run.trainer, run.config.run.value_limit, self._warn)
        if live:
            run.trainer.learner = cast(Learner, SkipFailedUpdates(run.trainer.learner, self._skip_update))
        self._run, self._endpoint, self._wire = run, endpoint, wire
        played = {name: m.metadata.meaning for name, m in run.trainer.models().items() if m.metadata.meaning}
        schemas = {
            name: Schema(spaces, run.task.state_size, played[name].carry_size)
            for name, spaces in recorded_spaces(run).items()
        }
        self._recurrent = {name for name, own in played.items() if own.carry_size}
        self._receiver = Receiver(
            run.task.to_json(), schemas, self._warn, self._take_seed, run.config.context().self_play
        )
        self._live = live
        self._name = uuid.uuid4().hex[:12]
        self._model: tuple[int, bytes] | None = None
        self._draining = self._unflushed = False
        # Time spent learning is not the senders' silence, so the receiver's clock stops meanwhile.
        self._busy_seconds = 0.0
        self._ledger: Ledger | None = None
        if (run.folder.path / FILE_NAME).exists():
            self._open_ledger()
        self._model_frame()  # A model that is too large to send is an error now, not at the first request.
        run.feed_metrics = lambda: {
            "clients": len(self._receiver.present),
            "refused_frames": self._receiver.refused,
            **run.trainer.faults,
            **(self._ledger.counts if self._ledger else {}),
        }

    def _open_ledger(self) -> Ledger:
        self._ledger = self._ledger or Ledger(
            self._run.folder.path / FILE_NAME, self._run.config[RewardsConfig]
        )
        return self._ledger

    def _now(self) -> float:
        return time.monotonic() - self._busy_seconds

    def serve(self, drain: Callable[[], bool], abandon: Callable[[], bool], linger: bool = False) -> None:
        """Once `drain()` is true, ends when every sender has left. Once `abandon()` is, ends at once.

        With `linger`, it first gives the senders of an earlier process time to find this one.
        """
        try:
            self._serve(drain, abandon, linger)
        finally:
            if self._ledger is not None:
                self._ledger.close()

    def _serve(self, drain: Callable[[], bool], abandon: Callable[[], bool], linger: bool) -> None:
        receiver, heard_until = self._receiver, 0.0
        answered = swept = closed = self._now()
        earliest_end = swept + 4 * HEARTBEAT_SECONDS * linger
        while not abandon():
            received = self._endpoint.receive(0 if receiver.owing else 0.05)
            changed = received is not None and self._take(*received)
            if self._ledger is not None and self._now() > closed + _SECONDS_TO_CLOSE and not self._draining:
                # Close only the decisions that were due at the last pass. Any reward that was on its way then
                # has been read by now, however busy the learner was.
                changed |= self._close_decisions(self._ledger, heard_until)
                heard_until, closed = time.time(), self._now()
            now = self._now()
            if not self._draining and drain():
                self._draining = changed = True
            if changed and (self._draining or self._run.trainer.learner.max_version_lag is not None):
                receiver.tell_everyone()
            if receiver.owing and (received is None or changed or now > answered + _SECONDS_TO_ANSWER):
                self._answer()
                answered = now
            if now > swept + HEARTBEAT_SECONDS / 2:
                receiver.sweep(swept := now)
                self._idle()
            if self._draining and received is None and not receiver.present and now >= earliest_end:
                break
        self._answer()

    def _idle(self) -> None:
        began = time.monotonic()
        self._run.idle()
        self._busy_seconds += max(time.monotonic() - began - HEARTBEAT_SECONDS, 0)

    def _take_seed(self, message: Message) -> None:
        """Starts from a client's models, unless the run has trained weights by now."""
        if self._live and self._run.saver.untrained:
            take_weights(self._run, read_seed(message))
            self._model_frame()  # Steps that the client took with those models then count as fresh.
            self._receiver.tell_everyone()
            _log.info("The run starts from the model of %s.", self._receiver.describe(message))

    def _take(self, peer: bytes, frame: Bytes) -> bool:
        try:
            experience = self._receiver.receive(peer, message := self._wire.decode(frame), self._now())
        except InputError as cause:
            self._receiver.refused += 1
            self._warn(f"A frame is refused: {cause}.")
            self._endpoint.send(self._wire.refusal(cause), peer)
            return False
        if experience is None:
            return False
        if experience.decisions or experience.rewards:
            marked = (self._own.mark(b, name in self._recurrent) for name, b in experience.batches.items())
            own = np.concatenate([np.zeros(0, bool), *(batch.versions >= 0 for batch in marked)])
            own[list(experience.pinned)] = False  # A pinned model may be the learner's own, of long ago.
            self._open_ledger().add(experience, own)
            return False
        self._unflushed, began = True, time.monotonic()
        new = {name: self._repeats.note(batch) for name, batch in experience.batches.items()}
        if message.fields.get("again") and not all(flags.all() for flags in new.values()):
            experience = keep_only(experience, new)
        changed = self._run.add(experience, self._screen(experience, self._receiver.describe(message)))
        self._busy_seconds += max(time.monotonic() - began - HEARTBEAT_SECONDS, 0)
        return changed

    def _close_decisions(self, ledger: Ledger, until: float) -> bool:
        """Returns whether the models changed."""
        run, began, version = self._run, time.monotonic(), self._run.trainer.version
        watching, returns = [each.peer for each in self._receiver.present if each.wants_returns], Returns()

        def deliver(batch: Batch, own: Flags) -> None:
            name, fresh = next(iter(run.trainer.models())), np.where(own, run.trainer.version, -1)
            run.add(
                closed_experience(name, batch),
                self._screen(closed_experience(name, batch, fresh), "decisions"),
            )
            run.sinks.flush()
            if watching:
                returns.merge(Returns.of_decisions(batch))

        while time.monotonic() < began + _SECONDS_TO_CLOSE and ledger.close_some(until, deliver):
            pass
        if returns.count:
            frame = self._wire.encode(returns.to_message())
            for peer in watching:
                self._endpoint.send(frame, peer)
        run.trainer.faults |= {name: n for name, n in ledger.counts.items() if name.endswith("_rewards")}
        self._busy_seconds += max(time.monotonic() - began - HEARTBEAT_SECONDS, 0)
        return run.trainer.version != version

    def _screen(self, experience: Experience, source: str) -> Experience:
        """The experience without absurd values and, for an on-policy learner, with versions that can be trusted."""
        experience = self._values.screen(experience, source)
        if self._run.trainer.learner.max_version_lag is None:
            return experience
        batches = {name: self._own.mark(b, name in self._recurrent) for name, b in experience.batches.items()}
        return attrs.evolve(experience, batches=batches)

    def _warn(self, text: str) -> None:
        self._log("%s", text)

    def _skip_update(self, cause: RelayError) -> None:
        self._run.trainer.faults["skipped_updates"] += 1
        self._warn(f"An update is skipped: {cause}")

    def _answer(self) -> None:
        if self._unflushed:
            self._run.sinks.flush()
            self._unflushed = False
        for peer, message in self._receiver.answers(self._terms()):
            if isinstance(message, int):
                message = model_message(self._run.pool[message], self._name, message, "member")
            self._endpoint.send(self._model_frame() if message is None else self._wire.encode(message), peer)

    def _terms(self) -> Terms:
        trainer, paced = self._run.trainer, sum(sender.paced for sender in self._receiver.present)
        lag, steps = trainer.learner.max_version_lag, -(-trainer.learner.interval // max(paced, 1))
        lineage = self._run.saver.lineage
        return Terms(
            run=self._name,
            version=trainer.version,
            on_policy=lag is not None,
            steps=max(steps, _FEWEST_OFF_POLICY_STEPS) if lag is None else steps,
            # Several collectors keep the learner busy by turns. A lone collector must work a batch ahead for that.
            ahead=0 if lag == 0 else 2 if paced == 1 else 1,
            draining=self._draining,
            limit=self._wire.limit,
            progress=trainer.progress,
            untrained=self._live and self._run.saver.untrained,
            lineage=lineage.run or self._name,
            own_steps=-1
            if lineage.seeded or lineage.run is None
            else trainer.steps - trainer.rollout.stale_steps,
            counts=self._ledger.counts if self._ledger else {},
            pool=list(self._run.pool),
            seed_refusal="",
        )

    def _model_frame(self) -> bytes:
        trainer = self._run.trainer
        if self._model is None or self._model[0] != trainer.version:
            models = {name: model.snapshot() for name, model in trainer.models().items()}
            if trainer.learner.max_version_lag is not None:
                self._own.add(models, trainer.version)
            self._model = (
                trainer.version,
                self._wire.encode(model_message(models, self._name, trainer.version)),
            )
        return self._model[1]
