"""A model opened by a backend, with sampling and masks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Columns, Flags, Floats, all_finite
from relayrl_core.data.layout import Layout, Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.fitting import can_read, same_actions, uneven_observation
from relayrl_core.model.head import Head, read_masks
from relayrl_core.model.metadata import Metadata
from relayrl_core.model.runner import Runner, port_name


@attrs.define(eq=False)
class Decision:
    """A policy's answer for some rows of observations."""

    actions: Columns
    output: Array
    """The model's first output."""
    version: int
    samples: Array | None = None
    """As `Head.sample` gives them, but a lone choice may be an integer."""
    distribution: Floats | None = None
    """What the samples were drawn from. None if there is no log-probability to record."""


def _box_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Space:
    if dtype.kind == "f":
        return gym.Box(-np.inf, np.inf, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return gym.Box(low, high, shape, dtype.type)


@attrs.frozen(eq=False)
class Policy:
    """Immutable, so that swapping one is a single assignment and no action mixes two versions."""

    runner: Runner
    spaces: Spaces
    head: Head | None
    """None if nothing says what the output means: then the output is the action."""
    version: int
    epsilon: float
    best_outputs: list[str] | None
    """The first output, then the graph's own best action by leaf. None for a bundle from elsewhere."""
    drawing_outputs: list[str]
    """The first output, and last the distribution, which may be the same one."""
    source: object = attrs.field(factory=object)
    """Policies with the same source act alike, though each may have a session of its own."""
    remote: Callable[[Columns, Flags | None, np.random.Generator | None], Decision] | None = None
    """Decides in this one's place, if the model is on a server."""

    @classmethod
    def open(cls, runner: Runner, metadata: Metadata, version: int, action_space: Space | None) -> "Policy":
        """Checks the model by running it. `action_space` decodes the output of a bundle from elsewhere."""
        first, meaning = runner.first_output, metadata.meaning
        if meaning is not None:
            spaces, head = meaning.spaces, Head(meaning.spaces.actions, meaning.head)
            best = [first, *(port_name("action", path) for path in spaces.actions.leaves)]
            drawing = [first, "distribution"] if head.parameters else [first]
            if missing := {*best, *drawing} - {port.name for port in runner.session.outputs}:
                raise ModelError(
                    f"the metadata needs the outputs {', '.join(sorted(missing))}, which the graph lacks. "
                    "Restore the metadata that came with this model."
                )
            policy = cls(runner, spaces, head, version, meaning.epsilon, best, drawing)
            policy.check_fits(None, action_space, "it is to act in")
        else:
            observations = Layout(_box_of(runner.observation_shape, runner.feeds[0][2]))
            (output,) = runner.run([first], observations.zeros(1), _open_masks(runner, metadata, 1))
            spaces = Spaces(observations.space, action_space or _box_of(output.shape[1:], output.dtype))
            policy = cls(
                runner,
                spaces,
                None if action_space is None else Head(spaces.actions),
                version,
                0.0,
                None,
                [first],
            )
        policy._try_out(metadata)
        return policy

    def _try_out(self, metadata: Metadata) -> None:
        observations, masks = self.spaces.observations.zeros(1), _open_masks(self.runner, metadata, 1)
        results = self.runner.run(self.drawing_outputs, observations, masks)
        stated = metadata.output_shape
        if results[0][0].size not in (math.prod(stated), math.prod(stated[1:])):
            raise ModelError(
                f"the metadata gives output_shape {list(stated)}, but the model returns "
                f"{list(results[0].shape)}. Correct the metadata."
            )
        if self.head is not None:
            width = self.head.logits + self.head.parameters * len(self.drawing_outputs)
            if results[-1].size != width:
                raise ModelError(
                    f"the model returns {results[-1].size} numbers, but actions in {self.spaces.action} "
                    f"need {width}. Use a model made for this action space."
                )
        # A model may rightly divide by its input, so zeros alone prove nothing.
        if not self._is_sound(results[-1]):
            uneven = uneven_observation(self.spaces.observations)
            if not self._is_sound(self.runner.run(self.drawing_outputs, uneven, masks)[-1]):
                raise ModelError(
                    "the model returns a NaN or an infinity for each observation that was tried. "
                    "Check its weights, or use an earlier model."
                )
        elif self.best_outputs is not None:
            self.decide(observations, None, None)

    def _is_sound(self, output: Array) -> bool:
        """A model from elsewhere may itself mask with minus infinity."""
        return all_finite(output) or (self.best_outputs is None and not np.isnan(output).any())

    def check_fits(self, observation: Space | None, action: Space | None, whose: str) -> None:
        """Raises unless it can act in these spaces."""
        ours = self.best_outputs is not None
        if observation is not None and not can_read(self.spaces.observations, Layout(observation), ours):
            found, wanted = f"observations {self.spaces.observation}", observation
        elif action is not None and not same_actions(self.spaces.actions, Layout(action)):
            found, wanted = f"actions {self.spaces.action}", action
        else:
            return
        raise ModelError(
            f"The model is for {found}, but {whose} {wanted}. Use a model of that shape and kind."
        )

    @property
    def mask_width(self) -> int:
        return (
            self.head.logits
            if self.head
            else _mask_width(self.runner, math.prod(self.spaces.action.shape or ()))
        )

    def find_masks(self, observations: Columns, masks: Any) -> Flags | None:
        """Checks the caller's masks, and joins them with those in the observations' `action_mask`."""
        if self.head is not None:
            if (flags := self.head.find_masks(observations, masks)) is not None:
                self.head.check_masks(flags)
            return flags
        if masks is None:
            return None
        flags = read_masks(masks, len(next(iter(observations.values()))), self.mask_width)
        if not flags.any(axis=1).all():
            raise InputError("The mask allows nothing. Allow at least one action.")
        return flags

    def forward(self, observations: Columns) -> Array:
        return self.run([self.runner.first_output], observations, None)[0]

    def run(self, outputs: list[str], observations: Columns, masks: Flags | None) -> Sequence[Array]:
        port = self.runner.mask_port
        if masks is None and port is not None and not port.optional:
            masks = np.ones((len(next(iter(observations.values()))), self.mask_width), bool)
        return self.runner.run(outputs, observations, masks)

    def decide(self, observations: Columns, masks: Flags | None, rng: np.random.Generator | None) -> Decision:
        """Samples with `rng`, or takes the best action without it. The arguments are already checked."""
        if self.remote is not None:
            return self.remote(observations, masks, rng)
        return self.conclude(self.run(self.outputs_for(masks, rng), observations, masks), masks, rng)

    def outputs_for(self, masks: Flags | None, rng: np.random.Generator | None) -> list[str]:
        return (rng is None and masks is None and self.best_outputs) or self.drawing_outputs

    def conclude(
        self, results: Sequence[Array], masks: Flags | None, rng: np.random.Generator | None
    ) -> Decision:
        """The decision, given the model's `outputs_for` these masks and `rng`."""
        if rng is None and masks is None and self.best_outputs is not None:
            output, *actions = results
            self._check(output)
            assert self.head is not None
            leaves = self.head.actions.leaves.items()  # In the model's order, which `spaces` may not have.
            columns = {
                p: a.astype(leaf.dtype, copy=False) for (p, leaf), a in zip(leaves, actions, strict=True)
            }
            return Decision(columns, output, self.version)
        output, distribution = results[0], results[-1]
        if self.best_outputs is None:
            return Decision(self._interpret(output, masks, rng), output, self.version)
        assert self.head is not None
        self._check(distribution)
        samples = self.head.sample(distribution, masks, rng, self.epsilon)
        drawn = rng is not None and not self.epsilon and self.head.kind != "greedy"
        return Decision(
            self.head.decode(samples), output, self.version, samples, distribution if drawn else None
        )

    def _interpret(self, output: Array, masks: Flags | None, rng: np.random.Generator | None) -> Columns:
        """Actions from a model that does not say what its output means."""
        if not self._is_sound(output):
            self._check(output)
        head = self.head
        if rng is not None and (head is None or head.parameters):
            raise ModelError(
                "This model gives no distribution to sample from. Act deterministically, or, if its "
                "output is logits, give the Agent a discrete action_space."
            )
        if head is None:
            if masks is not None and masks.size == output.size:
                output = np.where(masks.reshape(output.shape), output, output.dtype.type(0))
            return {"": output}
        values = output.reshape(len(output), -1).astype(np.float64)
        choices = head.sample(np.maximum(values, -1e30), masks, rng)
        return head.assemble(choices, values[:, head.logits :])

    def _check(self, output: Array) -> None:
        if not all_finite(output):
            raise ModelError(
                f"The model (version {self.version}) returned a NaN or an infinity for finite observations. "
                "Check their scale, or use an earlier model."
            )


def _open_masks(runner: Runner, metadata: Metadata, rows: int) -> Flags | None:
    """Masks that allow everything, for a graph that cannot run without."""
    if runner.mask_port is None or runner.mask_port.optional:
        return None
    return np.ones((rows, _mask_width(runner, metadata.output_shape[-1])), bool)


def _mask_width(runner: Runner, otherwise: int) -> int:
    """A graph that takes a mask may return an index, and not a number for each action."""
    shape = runner.mask_port and runner.mask_port.shape
    return (shape and shape[-1]) or otherwise
