"""Saves a live run within seconds, with the steps that wait for an on-policy learner's next update."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from relayrl_core import Array, Callback, Experience, Message, RelayError, Run, Spaces, assign_policies
from relayrl_core.builtin.live.learner.screening import Repeats
from relayrl_core.builtin.live.link.payloads import experience_message, read_own_batch

_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE = 1.0, 20
"""The pause after a save is this many times as long as the save took, so that saving takes 5% of the time."""


def recorded_spaces(run: Run) -> dict[str, Spaces]:
    """The spaces of each policy's steps. They may have privileged keys, which its model's own spaces lack."""
    agents = run.task.agents
    return {name: agents[agent] for agent, name in assign_policies(agents, run.trainer.models()).items()}


class InterimSaves(Callback):
    def __init__(self, run: Run) -> None:
        self._run, self._cost, self._saved_at = run, 0.0, time.perf_counter()
        self.repeats = Repeats(run.resumed.counters.get("streams", ()) if run.resumed else ())
        """It is saved with the learner, so that steps which are sent again after a restart are not learned twice."""
        if run.resumed and run.resumed.rollout:
            self._restore(run.resumed.counters["rollout"], run.resumed.rollout)

    def on_steps(self) -> None:
        run, began = self._run, time.perf_counter()
        is_unsaved = run.trainer.steps > run.saver.saved_step or run.saver.has_new_weights
        pause = max(_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * self._cost)
        if is_unsaved and began >= self._saved_at + pause:
            run.sinks.flush()
            try:
                run.saver.save(interim=True)
                self._cost = time.perf_counter() - began
            except RelayError as cause:
                # The disk may have room again by the next checkpoint that must succeed.
                logging.getLogger("relayrl").warning("%s Learning goes on.", cause)
                self._cost = max(2 * self._cost, 0.1)
            self._saved_at = time.perf_counter()

    def waiting_steps(self) -> tuple[dict[str, Any], dict[str, Array]]:
        rollout = self._run.trainer.rollout
        messages = [experience_message(Experience({name: b}, 0)) for name, b in rollout.joined().items()]
        arrays = {
            f"{n}:{key}": array for n, each in enumerate(messages) for key, array in each.arrays.items()
        }
        waiting = {"steps": rollout.steps, "batches": [each.fields for each in messages]}
        return {"rollout": waiting, "streams": self.repeats.to_save()}, arrays

    def _restore(self, values: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        trainer, spaces, batches = self._run.trainer, recorded_spaces(self._run), {}
        for n, fields in enumerate(values["batches"]):
            own = {
                key.removeprefix(f"{n}:"): array for key, array in arrays.items() if key.startswith(f"{n}:")
            }
            (name,) = fields["policies"]
            batches[name] = read_own_batch(Message("batch", fields, own), spaces[name])
        trainer.rollout.replace(batches, values["steps"])
