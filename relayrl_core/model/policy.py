"""The bound policy, through which every action is chosen: a session, its buffers and its version."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Columns, Flags, Floats, all_finite
from relayrl_core.data.layout import Layout, Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import Chooser, Step
from relayrl_core.errors import InputError, ModelError
from relayrl_core.model.action import Action
from relayrl_core.model.backend import LivePolicy
from relayrl_core.model.decoding import decode
from relayrl_core.model.fitting import can_read, same_actions
from relayrl_core.model.head import Head, read_masks
from relayrl_core.model.masks import unpack_masked
from relayrl_core.model.recurrent import NEXT_CARRY
from relayrl_core.model.runner import Runner, run_failure

HYBRID = ("discrete", "continuous")


@functools.lru_cache(256)
def _choice_column(choice: int) -> Columns:
    return {"": np.array([choice], np.int64)}


def join_outputs(results: Sequence[Array]) -> Array:
    """The outputs for a hybrid action, as one."""
    if len(results) == 1:
        return results[0]
    return np.concatenate([result.reshape(len(result), -1) for result in results], 1, dtype=np.float64)


@attrs.frozen(eq=False, slots=False)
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
    remote: Callable[[Columns, Flags | None, np.random.Generator | None, Floats | None], Step] | None = None
    """Decides in this one's place, if the model is on a server."""
    tried: Mapping[str, Array] = attrs.field(factory=dict)
    """Its outputs for an observation of zeros."""
    model_id: int = 0
    on_device: Callable[[Columns], Floats | None] | None = None
    """`LiveWeights.distribution`."""
    compiled: LivePolicy | None = None
    correlation: float = 0.0
    memory_size: int = attrs.field(init=False)
    """Of what an actor keeps between steps, a row each: the carry, and then its last noise if that is correlated."""
    chooser: Chooser = attrs.field(init=False)
    _usual: tuple[Any, ...] | None = attrs.field(init=False)
    _draws_one_choice: bool = attrs.field(init=False)

    @memory_size.default
    def _measure_memory(self) -> int:
        return self.runner.carry_size + (self.head.parameters if self.head and self.correlation else 0)

    @chooser.default
    def _describe(self) -> Chooser:
        return Chooser(self.model_id, self.head, self.epsilon)

    @_usual.default
    def _find_usual(self) -> tuple[Any, ...] | None:
        """What `act` needs for its short way, if the graph takes one Box as it is and returns the action itself."""
        seen, chosen = self.spaces.observations.leaves.get(""), self.spaces.actions.leaves.get("")
        if (
            self.remote
            or self.runner.carry_size
            or not (seen and chosen)
            or (self.head and not self.best_outputs)
        ):
            return None
        outputs, is_choice = self.outputs_for(None, None), isinstance(chosen.space, gym.Discrete)
        returned = next(port.dtype for port in self.runner.session.outputs if port.name == outputs[-1])
        fits = isinstance(seen.space, gym.Box) and seen.dtype == self.runner.feeds[0][2]
        fits &= returned == chosen.dtype.name and (returned == "int64" or not is_choice)
        idle = self.runner.idle_buffers(outputs, 1) if fits else None
        return None if idle is None else (idle, seen.shape, seen.dtype, is_choice)

    @_draws_one_choice.default
    def _find_one_choice(self) -> bool:
        plain = self.head is not None and self.head.is_one_choice and self.head.kind != "greedy"
        return plain and not self.epsilon and self.spaces.action.dtype == np.intp

    def is_sound(self, output: Array) -> bool:
        """A model from elsewhere may itself mask with minus infinity."""
        return all_finite(output) or (self.best_outputs is None and not np.isnan(output).any())

    def renumbered(self, version: int, epsilon: float, model_id: int) -> "Policy":
        """For live weights that have moved. `attrs.evolve` would cost a tenth of a small learner's step."""
        if epsilon != self.epsilon:
            return attrs.evolve(self, version=version, epsilon=epsilon, model_id=model_id)
        other = object.__new__(Policy)
        object.__setattr__(other, "__dict__", fields := self.__dict__.copy())
        fields["version"], fields["model_id"], fields["chooser"] = (
            version,
            model_id,
            Chooser(model_id, self.head, epsilon),
        )
        return other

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

    def find_masks(self, observations: Columns, masks: Any) -> Flags | None:
        """Checks the caller's masks, and joins them with those in the observations' `action_mask`."""
        if self.head is not None:
            if (flags := self.head.find_masks(observations, masks)) is not None:
                self.head.check_masks(flags)
            return flags
        if masks is None:
            return None
        # A graph that takes a mask may return an index, and not a number for each action.
        width = self.runner.mask_width or math.prod(self.spaces.action.shape or ())
        flags = read_masks(masks, len(next(iter(observations.values()))), width)
        if not flags.any(axis=1).all():
            raise InputError("The mask allows nothing. Allow at least one action.")
        return flags

    def act(
        self, observation: Any, mask: Any, rng: np.random.Generator | None, memory: Floats | None = None
    ) -> tuple[Step, Action]:
        """`decide` for one observation and mask as a user gives them.

        The call that applications make most has a short way, which leaves whatever is unusual to the long one.
        """
        if mask is None and rng is None and self._usual and type(observation) is np.ndarray:
            idle, shape, dtype, is_choice = self._usual
            if observation.shape == shape and observation.dtype == dtype and idle:
                buffers = idle.pop()
                try:
                    fed, results = buffers.inputs[0], buffers.results
                    fed[0] = observation
                    if buffers.input_is_finite():
                        buffers.run()
                        if buffers.output_is_finite():
                            output, action, version = results[0].copy(), results[-1], self.version
                            value = action.item() if is_choice else action[0, ...].copy()
                            actions = _choice_column(value) if is_choice else {"": action.copy()}
                            step = Step({"": fed.copy()}, None, actions, output, version, self.chooser)
                            return step, Action(value, output[0, ...], version)
                except Exception as cause:
                    raise run_failure(cause) from cause
                finally:
                    idle.append(buffers)
        layout = self.spaces.observations
        observation, mask = unpack_masked(layout, observation, mask)
        if (
            self.best_outputs is None
            and isinstance(observation, list | tuple)
            and isinstance(layout.space, gym.Dict)
        ):
            observation = dict(zip(layout.space, observation, strict=False))  # ML-Agents gives a list.
        columns = layout.one(observation)
        step = self.decide(columns, self.find_masks(columns, mask), rng, memory)
        return step, self.action(step)

    def action(self, step: Step) -> Action:
        """A copy of a step's one row."""
        return Action(
            self.spaces.actions.row(step.actions, 0), step.output[0, ...].copy(), step.version, step
        )

    def decide(
        self,
        observations: Columns,
        masks: Flags | None,
        rng: np.random.Generator | None,
        memory: Floats | None = None,
    ) -> Step:
        """Samples with `rng`, or takes the best action without it. The arguments are already checked.

        `memory` is the last step's, or None at an episode's start.
        """
        if self.remote is not None:
            return self.remote(observations, masks, rng, memory)
        if self.memory_size:
            memory = self.recall(memory, observations)
            return self.conclude(
                observations, masks, self._run(observations, masks, rng, self.carries(memory)), rng, memory
            )
        return self._conclude(observations, masks, self._run(observations, masks, rng, None), rng)

    def _run(
        self,
        observations: Columns,
        masks: Flags | None,
        rng: np.random.Generator | None,
        carries: Floats | None,
    ) -> Sequence[Array]:
        """The model's `outputs_for` these masks and `rng`.

        To sample, the learner's own form of the model may be quicker.
        """
        if rng and self.compiled and (results := self.compiled.distribution(observations, carries)):
            return results
        if rng and self.on_device and (distribution := self.on_device(observations)) is not None:
            return [distribution]
        return self.runner.run(self.outputs_for(masks, rng), observations, masks, carries)

    def recall(self, memory: Floats | None, observations: Columns) -> Floats:
        """Zeros, if there is none or it is that of a model with another size."""
        if memory is not None and memory.shape[1] == self.memory_size:
            return memory
        fresh = np.zeros((len(next(iter(observations.values()))), self.memory_size), np.float32)
        if memory is not None and memory.shape[1] == self.runner.carry_size:
            fresh[:, : memory.shape[1]] = memory
        return fresh

    def carries(self, memory: Floats) -> Floats | None:
        return memory[:, : self.runner.carry_size] if self.runner.carry_size else None

    def forward(self, observations: Columns) -> Array:
        return self.runner.run([self.runner.first_output], observations)[0]

    def outputs_for(self, masks: Flags | None, rng: np.random.Generator | None) -> list[str]:
        return self.outputs(rng is None and masks is None)

    def outputs(self, best: bool) -> list[str]:
        names = (best and self.best_outputs) or self.drawing_outputs
        return [*names, NEXT_CARRY] if self.runner.carry_size else names

    def conclude(
        self,
        observations: Columns,
        masks: Flags | None,
        results: Sequence[Array],
        rng: np.random.Generator | None,
        memory: Floats,
    ) -> Step:
        """The step, given the model's `outputs_for` these masks and `rng`, and what `recall` gave."""
        if not self.memory_size:
            return self._conclude(observations, masks, results, rng)
        size, following, noise = self.runner.carry_size, memory.copy(), None
        if size:
            *results, following[:, :size] = results
            self._check(following)
        if size < self.memory_size and rng is not None:
            last = memory[:, size:]
            # A first draw has nothing to carry over, and must have the whole variance.
            kept = np.where(last.any(axis=1, keepdims=True), np.float32(self.correlation), np.float32(0))
            following[:, size:] = noise = kept * last + np.sqrt(1 - kept**2) * rng.standard_normal(
                last.shape, np.float32
            )
        step = self._conclude(observations, masks, results, rng, noise)
        step.carries, step.memory = self.carries(memory), following
        return step

    def _conclude(
        self,
        observations: Columns,
        masks: Flags | None,
        results: Sequence[Array],
        rng: np.random.Generator | None,
        noise: Floats | None = None,
    ) -> Step:
        head, output, version, by = self.head, results[0], self.version, self.chooser
        if head is None or self.best_outputs is None:
            step = Step(observations, masks, self._interpret(results, masks, rng), output, version, by)
            if head is not None and rng is not None:
                logits = np.maximum(output.reshape(len(output), -1).astype(np.float32), np.float32(-1e30))
                step.samples, step.distribution = head.encode(step.actions), logits
            return step
        if rng is None and masks is None:
            self._check(output)
            # In the model's order, which `spaces` may not have.
            pairs = zip(head.actions.leaves.items(), results[1:], strict=True)
            actions = {path: column.astype(leaf.dtype, copy=False) for (path, leaf), column in pairs}
            return Step(observations, masks, actions, output, version, by)
        self._check(distribution := results[-1])
        if self._draws_one_choice and masks is None and rng is not None:
            chosen = (output + rng.gumbel(size=output.shape)).argmax(1)  # The usual case of `Head.sample`.
            return Step(observations, masks, {"": chosen}, output, version, by, chosen[:, None], output)
        samples = head.sample(distribution, masks, rng, self.epsilon, noise)
        drawn = None if rng is None else distribution
        return Step(observations, masks, head.decode(samples), output, version, by, samples, drawn)

    def _interpret(
        self, results: Sequence[Array], masks: Flags | None, rng: np.random.Generator | None
    ) -> Columns:
        if not self.is_sound(output := join_outputs(results)):
            self._check(output)
        if self.head is None and len(results) > 1 and rng is None:
            return dict(zip(HYBRID, results, strict=True))
        # A graph that takes the mask has applied it, and may return an index where the mask has a flag.
        applied = self.head is None and self.runner.mask_port is not None and output.dtype.kind != "f"
        return decode(self.head, output, None if applied else masks, rng)

    def _check(self, output: Array) -> None:
        if not all_finite(output):
            raise ModelError(
                f"The model (version {self.version}) returned a NaN or an infinity for finite observations. "
                "Check their scale, or use an earlier model."
            )
