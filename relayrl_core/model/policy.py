"""`Policy`, through which every action is chosen: an opened model, and the sampling that follows it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from gymnasium import spaces as gym

from relayrl_core.data.arrays import Array, Columns, Flags, Floats, all_finite
from relayrl_core.data.layout import Layout, Space
from relayrl_core.data.spaces import Spaces
from relayrl_core.data.steps import Chooser, Step
from relayrl_core.errors import ModelError
from relayrl_core.model.action import Action
from relayrl_core.model.backend import LivePolicy
from relayrl_core.model.fitting import can_read, same_actions, uneven_observation
from relayrl_core.model.head import Head
from relayrl_core.model.runner import NEXT_CARRY, Runner


@functools.lru_cache(256)
def _choice_column(choice: int) -> Columns:
    return {"": np.array([choice], np.int64)}


@attrs.frozen(eq=False, slots=False)
class Policy:
    """Immutable, so that swapping a policy is a single assignment and no action mixes two versions."""

    knows_spaces: ClassVar[bool] = True
    """False for a model from another tool, whose spaces are guessed from its graph."""

    runner: Runner
    spaces: Spaces
    head: Head
    version: int
    best_outputs: list[str]
    """The names of the graph's first output, and then of the outputs with the best action, leaf by leaf."""
    drawing_outputs: list[str]
    """The names of the graph's first output and, if it is another, of the distribution to sample from."""
    epsilon: float = 0.0
    correlation: float = 0.0
    source: object = attrs.field(factory=object)
    """Policies with the same source act alike, though each may have a session of its own."""
    remote: Callable[[Columns, Flags | None, np.random.Generator | None, Floats | None], Step] | None = None
    """Takes the place of `decide`, if the model is on an inference server."""
    tried: Mapping[str, Array] = attrs.field(factory=dict)
    """The model's outputs for an observation of zeros."""
    model_id: int = 0
    is_raw: bool = False
    """Whether nothing says what the model's output means, so that the output itself is the action."""
    has_state: bool = False
    """Whether running the session may change its later results, so that actors cannot share the policy."""
    on_device: Callable[[Columns], Floats | None] | None = None
    """`LiveWeights.distribution`."""
    compiled: LivePolicy | None = None
    has_history: bool = False
    memory_size: int = attrs.field(init=False)
    """How many numbers an actor keeps between steps: the carry, and then the last noise if noise is correlated."""
    chooser: Chooser = attrs.field(init=False)
    _shortcut: tuple[Any, ...] | None = attrs.field(init=False)
    _draws_one_choice: bool = attrs.field(init=False)

    @memory_size.default
    def _measure_memory(self) -> int:
        return self.runner.carry_size + (self.head.parameters if self.correlation else 0)

    @chooser.default
    def _describe(self) -> Chooser:
        return Chooser(self.model_id, self.head, self.epsilon)

    @_shortcut.default
    def _find_shortcut(self) -> tuple[Any, ...] | None:
        """What `act` needs for its shortcut, if the graph takes one Box unconverted and returns the action."""
        seen, chosen = self.spaces.observations.leaves.get(""), self.spaces.actions.leaves.get("")
        if self.remote or self.runner.carry_size or not (seen and chosen and self.best_outputs):
            return None
        is_choice = isinstance(chosen.space, gym.Discrete)
        returned = next(
            port.dtype for port in self.runner.session.outputs if port.name == self.best_outputs[-1]
        )
        fits = isinstance(seen.space, gym.Box) and seen.dtype == self.runner.feeds[0][2]
        fits &= returned == chosen.dtype.name and (returned == "int64" or not is_choice)
        idle = self.runner.idle_buffers(self.best_outputs, 1) if fits else None
        return None if idle is None else (idle, seen.shape, seen.dtype, is_choice)

    @_draws_one_choice.default
    def _find_one_choice(self) -> bool:
        plain = self.head.is_one_choice and self.head.kind != "greedy"
        return plain and not self.epsilon and self.spaces.action.dtype == np.intp

    def renumbered(self, version: int, epsilon: float, model_id: int) -> "Policy":
        """A quick copy for live weights after an update. `attrs.evolve` would cost a tenth of a small update."""
        if epsilon != self.epsilon:
            return attrs.evolve(self, version=version, epsilon=epsilon, model_id=model_id)
        other = object.__new__(type(self))
        object.__setattr__(other, "__dict__", fields := self.__dict__.copy())
        fields["version"], fields["model_id"] = version, model_id
        fields["chooser"] = Chooser(model_id, self.head, epsilon)
        return other

    def act(
        self, observation: Any, mask: Any, rng: np.random.Generator | None, memory: Floats | None = None
    ) -> tuple[Step, Action]:
        """`decide` for one observation and mask as a user gives them.

        Applications mostly ask for the best action for a plain array. That case has a shortcut, twice as quick.
        """
        if mask is None and rng is None and self._shortcut and type(observation) is np.ndarray:
            idle, shape, dtype, is_choice = self._shortcut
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
                    raise ModelError(f"The model failed to run: {cause}") from cause
                finally:
                    idle.append(buffers)
        columns, masks = self.read(observation, mask)
        step = self.decide(columns, masks, rng, memory)
        return step, self.action(step)

    def read(self, observation: Any, mask: Any) -> tuple[Columns, Flags | None]:
        """Checked copies of one observation and its mask, as one row each."""
        observation, mask = self.spaces.observations.unpack_masked(observation, mask)
        columns = self.spaces.observations.one(observation)
        return columns, self.find_masks(columns, mask)

    def find_masks(self, observations: Columns, masks: Any) -> Flags | None:
        """Checks the caller's masks, and combines them with any `action_mask` in the observations."""
        if (flags := self.head.find_masks(observations, masks)) is not None:
            self.head.check_masks(flags)
        return flags

    def action(self, step: Step) -> Action:
        """The `Action` for a step of one row, with copies of the step's arrays."""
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
        """Runs the model on checked arguments. Samples with `rng`, or takes the best action if `rng` is None.

        `memory` is the last step's, or None at an episode's start.
        """
        if self.remote is not None:
            return self.remote(observations, masks, rng, memory)
        memory = self.recall(memory, observations) if self.memory_size else None
        carries, results = self.carries(memory), None
        # For sampling in the learner's process, the learner has quicker forms of the model than its graph.
        if rng and self.compiled:
            results = self.compiled.distribution(observations, carries)
        if not results and rng and self.on_device and (on_device := self.on_device(observations)) is not None:
            results = [on_device]
        outputs = results or self.runner.run(
            self.outputs(rng is None and masks is None), observations, masks, carries
        )
        return self.conclude(observations, masks, outputs, rng, memory)

    def conclude(
        self,
        observations: Columns,
        masks: Flags | None,
        results: Sequence[Array],
        rng: np.random.Generator | None,
        memory: Floats | None,
    ) -> Step:
        """Makes the step from the model's `results`, and works out the next memory. `memory` is from `recall`."""
        if memory is None or not self.memory_size:
            return self.choose(observations, masks, results, rng, None)
        size, following, noise = self.runner.carry_size, memory.copy(), None
        if size:
            *results, following[:, :size] = results
            self.check_finite(following)
        if size < self.memory_size and rng is not None:
            last = memory[:, size:]
            # An episode's first draw has no earlier noise to keep a share of, so it gets the whole variance.
            kept = np.where(last.any(axis=1, keepdims=True), np.float32(self.correlation), np.float32(0))
            fresh = rng.standard_normal(last.shape, np.float32)
            following[:, size:] = noise = kept * last + np.sqrt(1 - kept**2) * fresh
        step = self.choose(observations, masks, results, rng, noise)
        step.carries, step.memory = self.carries(memory), following
        self.note_actions(following, step.actions)
        return step

    def note_actions(self, memory: Floats | None, actions: Columns) -> None:
        """Ends a history's carry with the actions that the environment gets, which may not be the graph's best."""
        if self.has_history and memory is not None and memory.shape[1] == self.memory_size:
            flat = np.concatenate([actions[path].reshape(len(memory), -1) for path in self.head.spans], 1)
            memory[:, self.runner.carry_size - flat.shape[1] : self.runner.carry_size] = flat

    def choose(
        self,
        observations: Columns,
        masks: Flags | None,
        results: Sequence[Array],
        rng: np.random.Generator | None,
        noise: Floats | None,
    ) -> Step:
        """Turns the model's outputs into actions."""
        head, output, version, by = self.head, results[0], self.version, self.chooser
        if rng is None and masks is None:  # The graph has worked out the best action itself.
            self.check_finite(output)
            pairs = zip(head.actions.leaves.items(), results[1:], strict=True)
            actions = {path: column.astype(leaf.dtype, copy=False) for (path, leaf), column in pairs}
            return Step(observations, masks, actions, output, version, by)
        self.check_finite(distribution := results[-1])
        if self._draws_one_choice and masks is None and rng is not None:
            chosen = (distribution + rng.gumbel(size=output.shape)).argmax(1)  # `Head.sample`'s usual case.
            return Step(observations, masks, {"": chosen}, output, version, by, chosen[:, None], distribution)
        # A model may explore by other logits than the scores in its first output, which give its best choice.
        scores = output if rng is None and not head.parameters else distribution
        samples = head.sample(scores, masks, rng, self.epsilon, noise)
        drawn = None if rng is None else distribution
        return Step(observations, masks, head.decode(samples), output, version, by, samples, drawn)

    def outputs(self, best: bool) -> list[str]:
        """The names of the outputs that `conclude` needs."""
        names = (best and self.best_outputs) or self.drawing_outputs
        return [*names, NEXT_CARRY] if self.runner.carry_size else names

    def recall(self, memory: Floats | None, observations: Columns) -> Floats:
        """The memory to act with. Zeros at an episode's start, and after a swap to a model of another size."""
        if memory is not None and memory.shape[1] == self.memory_size:
            return memory
        fresh = np.zeros((len(next(iter(observations.values()))), self.memory_size), np.float32)
        if memory is not None and memory.shape[1] == self.runner.carry_size:
            fresh[:, : memory.shape[1]] = memory
        return fresh

    def carries(self, memory: Floats | None) -> Floats | None:
        return memory[:, : self.runner.carry_size] if memory is not None and self.runner.carry_size else None

    def is_sound(self, output: Array) -> bool:
        return all_finite(output)

    def check_finite(self, output: Array) -> None:
        if not all_finite(output):
            raise ModelError(
                f"The model (version {self.version}) returned a NaN or an infinity for finite observations. "
                "Check their scale, or use an earlier model."
            )

    def check_fits(self, observation: Space | None, action: Space | None, whose: str) -> None:
        """Raises unless the policy can act in these spaces. `whose` introduces them in the error."""
        if observation is not None and not can_read(
            self.spaces.observations, Layout(observation), self.knows_spaces
        ):
            found, wanted = f"observations {self.spaces.observation}", observation
        elif action is not None and not same_actions(self.spaces.actions, Layout(action)):
            found, wanted = f"actions {self.spaces.action}", action
        else:
            return
        raise ModelError(
            f"The model is for {found}, but {whose} {wanted}. Use a model of that shape and kind."
        )

    def check_width(self, results: Sequence[Array]) -> None:
        """Raises unless the `drawing_outputs` for one observation have as many numbers as the head needs."""
        if (size := results[-1].size) != (width := self.head.logits + 2 * self.head.parameters):
            raise ModelError(
                f"the model returns {size} numbers, but actions in {self.spaces.action} need {width}. "
                "Use a model made for this action space."
            )

    def tried_out(self, stated_shape: tuple[int, ...]) -> Self:
        """Checks the model by running it, and returns the policy with `tried` filled in."""
        names = list(dict.fromkeys([*self.outputs(False), *self.outputs(True)]))
        tried = dict(zip(names, self.runner.run(names, self.spaces.observations.zeros(1)), strict=True))
        results = [tried[name] for name in self.drawing_outputs]
        if results[0][0].size not in (math.prod(stated_shape), math.prod(stated_shape[1:])):
            raise ModelError(
                f"the metadata gives output_shape {list(stated_shape)}, but the model returns "
                f"{list(results[0].shape)}. Correct the metadata."
            )
        self.check_width(results)
        # A sound model may divide by its input, so a NaN for zeros alone proves nothing.
        if not self.is_sound(results[-1]):
            uneven = uneven_observation(self.spaces.observations)
            if not self.is_sound(self.runner.run(self.drawing_outputs, uneven)[-1]):
                raise ModelError(
                    "the model returns a NaN or an infinity for each observation that was tried. "
                    "Check its weights, or use an earlier model."
                )
        return attrs.evolve(self, tried=tried)
