"""Adapts a model whose metadata does not say what its inputs and outputs mean."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core import (
    Array,
    Backend,
    Columns,
    Flags,
    Floats,
    Head,
    InputError,
    Layout,
    Model,
    ModelError,
    Policy,
    Space,
    Spaces,
    Step,
)
from relayrl_core.builtin.foreign.decoding import decode, gives_indices
from relayrl_core.builtin.foreign.recurrent import with_carry
from relayrl_core.builtin.foreign.runner import ForeignRunner

_HYBRID = ("discrete", "continuous")
_RANDOM_OPERATORS = (b"Random", b"Multinomial", b"Bernoulli", b"Dropout")


def open_foreign(
    model: Model, backend: Backend, observation_space: Space | None, action_space: Space | None
) -> Policy:
    """Without an `action_space` to decode the model's output by, the output itself is the action."""
    observed = None if observation_space is None else Layout(observation_space)

    def new_runner() -> ForeignRunner:
        session = backend.open(model.data, model.metadata, model.live.arrays if model.live else {})
        return ForeignRunner(with_carry(session), model.metadata, observed)

    runner = new_runner()
    observations, names = Layout(_space_of(runner, observed)), [port.name for port in runner.roles.actions]
    boxes = [_box_of(each.shape[1:], each.dtype) for each in runner.run(names, observations.zeros(1))]
    own = boxes[0] if len(boxes) == 1 else gym.Dict(list(zip(_HYBRID, boxes, strict=True)))
    is_raw = action_space is None
    spaces = Spaces(observations.space, own if action_space is None else action_space)
    policy = ForeignPolicy(
        runner, spaces, Head(spaces.actions), model.version, names if is_raw else [], names, is_raw=is_raw
    )
    policy = policy.tried_out(model.metadata.output_shape)
    # TorchScript keeps attributes between calls, and a graph keeps its random generators. The trial run may
    # have changed that state, so the policy gets a fresh session.
    if model.metadata.model_type != "onnx" or any(name in model.data for name in _RANDOM_OPERATORS):
        return attrs.evolve(policy, runner=new_runner(), has_state=True)
    return policy


class ForeignPolicy(Policy):
    knows_spaces = False

    def read(self, observation: Any, mask: Any) -> tuple[Columns, Flags | None]:
        if isinstance(observation, list | tuple) and isinstance(space := self.spaces.observation, gym.Dict):
            observation = dict(zip(space, observation, strict=False))  # ML-Agents gives a list.
        return super().read(observation, mask)

    def find_masks(self, observations: Columns, masks: Any) -> Flags | None:
        if not self.is_raw:
            return super().find_masks(observations, masks)
        if masks is None:
            return None
        # A graph that takes a mask may return an index, and not a number for each action.
        width = self.runner.mask_width or math.prod(self.spaces.action.shape or ())
        flags = self.head.read_masks(masks, len(next(iter(observations.values()))), width)
        if not flags.any(axis=1).all():
            raise InputError("The mask allows nothing. Allow at least one action.")
        return flags

    def is_sound(self, output: Array) -> bool:
        """The model may itself mask its logits with minus infinity."""
        return not np.isnan(output).any()

    def check_width(self, results: Sequence[Array]) -> None:
        output, width = _join(results), self.head.logits + self.head.parameters
        if not (self.is_raw or output.size == width or gives_indices(self.head, output)):
            raise ModelError(
                f"the model returns {output.size} numbers, but actions in {self.spaces.action} need {width}. "
                "Use a model made for this action space."
            )

    def choose(
        self,
        observations: Columns,
        masks: Flags | None,
        results: Sequence[Array],
        rng: np.random.Generator | None,
        noise: Floats | None,
    ) -> Step:
        if not self.is_sound(output := _join(results)):
            self.check_finite(output)
        if self.is_raw and len(results) > 1 and rng is None:
            actions = dict(zip(_HYBRID, results, strict=True))
        else:
            # A graph that takes the mask has applied it already. Its output may be an index, which must not be
            # masked again.
            applied = self.is_raw and self.runner.mask_port is not None and output.dtype.kind != "f"
            actions = decode(None if self.is_raw else self.head, output, None if applied else masks, rng)
        step = Step(observations, masks, actions, results[0], self.version, self.chooser)
        if rng is not None:
            logits = np.maximum(results[0].reshape(len(output), -1).astype(np.float32), np.float32(-1e30))
            step.samples, step.distribution = self.head.encode(actions), logits
        return step


def _join(results: Sequence[Array]) -> Array:
    """The outputs for a hybrid action, as one."""
    if len(results) == 1:
        return results[0]
    return np.concatenate([result.reshape(len(result), -1) for result in results], 1, dtype=np.float64)


def _space_of(runner: ForeignRunner, observed: Layout | None) -> Space:
    """The model's observation space: nested as `observed` is, or else with a key for each of its inputs."""
    boxes = {path: _box_of(runner.observation_shapes[path], dtype) for path, _, dtype in runner.feeds}
    if observed is None or observed.leaves.keys() != boxes.keys():
        return boxes[""] if "" in boxes else gym.Dict(list(boxes.items()))

    def build(part: Any) -> Space:
        if isinstance(part, dict):
            return gym.Dict([(key, build(child)) for key, child in part.items()])
        return gym.Tuple(map(build, part)) if isinstance(part, tuple) else part

    return build(observed.nest(boxes))


def _box_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Space:
    if dtype.kind == "f":
        return gym.Box(-np.inf, np.inf, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return gym.Box(low, high, shape, dtype.type)
