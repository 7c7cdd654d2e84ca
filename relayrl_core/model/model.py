"""A bundle in memory."""

import functools
import hashlib
import json
import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from relayrl_core.data.arrays import Array, Columns, Floats, all_finite
from relayrl_core.data.files import read_text, staged
from relayrl_core.data.layout import Space
from relayrl_core.data.values import read_array
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.backend import Backend, LivePolicy
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.opening import open_policy
from relayrl_core.model.policy import Policy
from relayrl_core.plugins.environment import Task
from relayrl_core.plugins.registry import registry

MASKED_FILE = "model.masked.onnx"
"""A stored bundle may have this second copy of its model. A save removes it, since its weights would be stale."""
METADATA_FILE = "metadata.json"
METADATA_LIMIT = 16 << 20  # Room for the bounds of a large Box, element by element.
SOLE_POLICY = "default"
"""The policy's name when there is only one."""


@attrs.frozen(eq=False)
class LiveWeights:
    """Arrays that a learner overwrites each time it hands out its model.

    An actor that takes turns with that learner keeps one session open over them, and so skips
    an export and a load per update.
    """

    arrays: Mapping[str, Array]
    export: Callable[[], bytes]
    """The model file with the arrays' present values."""
    distribution: Callable[[Columns], Floats | None] | None = None
    """Computes the distribution to sample from, on the learner's device. Returns None where the graph is quicker."""
    compiled: LivePolicy | None = None


@attrs.frozen(eq=False, repr=False)
class Model:
    """A model file with its metadata and a version. Get one from `load_model`."""

    data: bytes
    metadata: Metadata
    version: int = 0
    live: LiveWeights | None = None
    backend: Backend | None = None
    """What `forward` and `act` run on."""
    action_space: Space | None = None
    """Decodes the output of a bundle that does not give its own spaces."""

    def __repr__(self) -> str:
        kind, shapes = self.metadata.model_type, (self.metadata.input_shape, self.metadata.output_shape)
        return f"<Model {kind} {list(shapes[0])} -> {list(shapes[1])}, version {self.version}>"

    def snapshot(self) -> "Model":
        """This model as it is now, whatever its learner does next."""
        return self if self.live is None else attrs.evolve(self, data=self.live.export(), live=None)

    @property
    def origin(self) -> Mapping[str, Any]:
        """The algorithm, the environment and the steps that made the model. Empty for a model from another tool."""
        return self.metadata.meaning.origin if self.metadata.meaning else {}

    @property
    def untrained(self) -> bool:
        """Whether the model is known to have a run's first, random weights."""
        return self.origin.get("untrained") is True

    def with_origin(self, origin: Mapping[str, Any]) -> "Model":
        if self.metadata.meaning is None:
            return self
        meaning = attrs.evolve(self.metadata.meaning, origin=dict(origin))
        return attrs.evolve(self, metadata=attrs.evolve(self.metadata, meaning=meaning))

    def open(
        self, backend: Backend, action_space: Space | None = None, observation_space: Space | None = None
    ) -> Policy:
        """Opens a new session, and runs it once as a check. The spaces are for a model that records none."""
        action_space = self.action_space if action_space is None else action_space
        if self.metadata.meaning is None:
            policy: Policy = registry().hook.relayrl_open_policy(
                model=self, backend=backend, observation_space=observation_space, action_space=action_space
            )
        else:
            session = backend.open(self.data, self.metadata, self.live.arrays if self.live else {})
            policy = open_policy(session, self.metadata, self.version, observation_space, action_space)
            policy.check_fits(None, action_space, "it is to act in")
        if self.live is not None:
            return attrs.evolve(policy, on_device=self.live.distribution, compiled=self.live.compiled)
        return attrs.evolve(policy, model_id=int(self.id, 16))

    def open_for(self, backend: Backend, task: Task, agents: Sequence[str]) -> Policy:
        """Opens the model to play these agents of an environment, and checks that it fits each agent's spaces."""
        spaces = task.agents[agents[0]]
        policy = self.open(backend, spaces.action, spaces.observation)
        for own, agent in {task.agents[agent]: agent for agent in agents}.items():
            whose = "the environment" if len(task.agents) == 1 else f"the environment's agent {agent}"
            policy.check_fits(own.observation, own.action, f"{whose} has")
        return attrs.evolve(policy, spaces=spaces)

    @functools.cached_property
    def id(self) -> str:
        """16 hexadecimal digits that stand for the model file's bytes. Stored steps have them as `model_ids`."""
        own = _digest(self.snapshot().data)
        match self.origin.get("upgraded"):
            case {"from": str(former), "to": to} if to == own and re.fullmatch("[0-7][0-9a-f]{15}", former):
                return former
        return own

    def _upgraded(self) -> "Model":
        """The model with any upgrade of its graph. It acts the same and keeps its id, to which stored steps refer."""
        if (
            self.metadata.meaning is None
            or (data := registry().hook.relayrl_upgrade_graph(data=self.data)) is None
        ):
            return self
        origin = {**self.origin, "upgraded": {"from": self.id, "to": _digest(data)}}
        return attrs.evolve(self.with_origin(origin), data=data)

    @functools.cached_property
    def policy(self) -> Policy:
        if self.backend is None:
            raise ModelError("This model has no backend. Save it, and open it with load_model.")
        return self.open(self.backend)

    def forward(self, observations: Any) -> Array:
        """The first output, untouched, for observations with a batch axis first."""
        self._check_plain("forward")
        columns = self.policy.spaces.observations.many(observations)
        if not len(next(iter(columns.values()))):
            raise InputError("There are no observations. Pass at least one.")
        return self.policy.runner.run([self.policy.runner.first_output], columns)[0]

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The best action for one observation, ready for `env.step`."""
        self._check_plain("act")
        return self.policy.act(observation, mask, None)[1].value

    def step(self, observation: Any, carry: Any = None, mask: Any = None) -> tuple[Any, Floats | None]:
        """The best action, and the carry to pass with the next observation. None starts an episode.

        A model without memory returns None as its carry.
        """
        size, memory = self.policy.runner.carry_size, None
        if carry is not None:
            memory = read_array(carry, "The carry", (size,), np.dtype(np.float32), False)
            if not all_finite(memory):
                raise InputError(
                    "The carry holds a NaN or an infinity. Pass the one that step returned, or None."
                )
        step, action = self.policy.act(observation, mask, None, memory)
        return action.value, step.memory[0, :size].copy() if size and step.memory is not None else None

    def _check_plain(self, method: str) -> None:
        if self.policy.runner.carry_size:
            raise ModelError(
                f"This model is recurrent, and {method} would run it without its memory. "
                "Use action, carry = model.step(observation, carry)."
            )

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the bundle. A kill leaves the folder with either its old bundle or this one."""
        folder, model = Path(folder), self.snapshot()._upgraded()
        data, fields = model.data, model.metadata.to_json()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            old = _saved_fields(folder)
            if not _can_overwrite(old, fields):
                fields["model_file"] = f"{zlib.crc32(data):08x}-{self.metadata.model_file}"
            text = json.dumps(fields, indent=2, default=_to_json) + "\n"
            files = {folder / fields["model_file"]: data, folder / METADATA_FILE: text.encode()}
            with staged(files):
                if old.get("model_file") != MASKED_FILE:
                    (folder / MASKED_FILE).unlink(missing_ok=True)
            # An earlier save's file would otherwise stay, and load as a bare model.
            stale = str(old.get("model_file"))
            own = rf"([0-9a-f]{{8}}-)?{re.escape(self.metadata.model_file)}"
            if stale != fields["model_file"] and re.fullmatch(own, stale):
                (folder / stale).unlink(missing_ok=True)
        except OSError as cause:
            raise ModelError(f"{folder}: the bundle cannot be written ({cause.strerror}).") from cause
        return folder


def _digest(data: bytes) -> str:
    return f"{int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1:016x}"


def _to_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _saved_fields(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(folder / METADATA_FILE, ModelError, METADATA_LIMIT)))
    except (ModelError, ValueError, TypeError, RecursionError):
        return {}


def _can_overwrite(old: dict[str, Any], fields: dict[str, Any]) -> bool:
    """Whether the old metadata would fit the new model file, in case a kill comes between replacing the two."""
    try:
        if old["model_file"] != fields["model_file"]:
            return True
        spaces = [(each.get("relayrl") or {}).get("spaces") for each in (old, fields)]
        return bool(spaces[0] == spaces[1]) and all(
            old.get(key) == fields[key] for key in fields.keys() - {"relayrl"}
        )
    except (KeyError, AttributeError):
        return True  # There is no bundle here to keep whole.
