"""`Parts`, through which an algorithm reaches the networks, the replay and the exporter, and saves them together."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from relayrl_core import SOLE_POLICY, Batch, Columns, ConfigError, Context, Head, Model, Spaces, State
from relayrl_nets.arrays import Array, Flags, Floats, Integers
from relayrl_nets.config import NetworkConfig
from relayrl_nets.engines.step import GradientStep
from relayrl_nets.export.device_acting import device_acting
from relayrl_nets.export.exporter import Exporter
from relayrl_nets.export.outputs import network_outputs
from relayrl_nets.networks.collection import NetworkCollection, Scheme
from relayrl_nets.networks.encoder import Encoder
from relayrl_nets.networks.network import Network, Targets, Vector
from relayrl_nets.networks.sequences import in_sequences, shuffle_sequences, with_carries
from relayrl_nets.recorded_actions import ActionUnits
from relayrl_nets.replay.replay import Replay, Transitions
from relayrl_nets.tensors.functions import Tensor
from relayrl_nets.weights.adam import Adam
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.parameters import Parameters


class Parts:
    """One policy, and the networks, optimisers, targets and replay that it learns with.

    `head` is a `Head`'s kind, and `normalize` standardises the observations. With several agents, each policy
    has its own `Parts`, which is given its `spaces`, its `agents`, an `rng` and the shared `compute`.
    `batch_size` helps to settle the device "auto". `noise_correlation` is for the actors.
    """

    def __init__(
        self,
        context: Context,
        network: NetworkConfig,
        head: Literal["gaussian", "squashed", "greedy"] = "gaussian",
        *,
        normalize: bool = False,
        spaces: Spaces | None = None,
        agents: Sequence[str] = (),
        rng: np.random.Generator | None = None,
        compute: Compute | None = None,
        batch_size: int = 256,
        noise_correlation: float = 0.0,
    ) -> None:
        self._config, self._agents, self.spaces = network, agents, spaces or context.spaces
        self._value_limit = context.value_limit
        if head == "squashed":
            self._check_bounds()
        self.head = Head(self.spaces.actions, head)
        if noise_correlation and not self.head.parameters:
            raise ConfigError(
                "algorithm.noise_correlation is for continuous actions, and env has none. Remove it."
            )
        self._correlation, self._readout = noise_correlation, None
        self.compute = compute or Compute(context, network, batch_size=batch_size)
        # A child of the seed, so that these draws are unrelated to those of an actor with the same seed.
        self.rng = rng or np.random.default_rng(context.seed).spawn(1)[0]
        with self.compute.learning():
            self.encoder = Encoder(
                self.spaces.observations, network, self.rng, normalize=normalize, head=self.head
            )
        self.masked = False
        """Whether any step came with a mask. The models then take one."""
        self.action_units: ActionUnits | None = None
        """The units in which the policy learns continuous actions that have no bounds. See `fit_action_units`."""
        self._networks = NetworkCollection(self.encoder, self.compute, self.rng)
        self.optimizers = self._networks.optimizers
        self._unchecked_steps: list[GradientStep] = []
        self._replay: Replay | None = None

    def _check_bounds(self) -> None:
        """A policy whose actions pass through tanh could never leave ±1 on an action that has no bounds."""
        if not Head(self.spaces.actions).bounded:
            raise ConfigError(
                f"The action space is {self.spaces.action}, but this algorithm needs finite bounds on every "
                'continuous action, and 1e30 or more stands for none. Give the space bounds, or use "ppo".'
            )

    def policy(
        self,
        name: str = "policy",
        *,
        scheme: Scheme = "orthogonal",
        output_gain: float = 1.0,
        log_std: float = 0.0,
        bounded: bool = False,
        readout: Any = None,
    ) -> Network:
        """The network that actors run. It gives the head's logits and means.

        For a `squashed` head it also gives log standard deviations. A `gaussian` head's are its weight "log_std",
        and with `bounded` its means pass through tanh. With the matrix `readout`, [outputs, logits], the network
        has that many outputs, and actors get their product with it.
        """
        head, self._readout = self.head, readout
        outputs = network_outputs(head) if readout is None else len(readout)
        has_log_std = head.kind == "gaussian" and head.parameters
        spread = {"log_std": np.full(head.parameters, log_std)} if has_log_std else {}
        policy = self._networks.build(
            name, outputs, None, self._config, scheme, output_gain, spread, is_policy=True
        )
        self._networks.policy = policy
        if bounded:
            self._check_bounds()
            policy.bounded_from = head.logits
        return policy

    def fit_action_units(self, actions: Floats) -> None:
        """Standardises unbounded actions by the mean and spread of `actions`, which are rows from `Head.encode`."""
        if not self.head.bounded:
            self.action_units = ActionUnits.of(self.head, actions)

    def network(
        self,
        name: str,
        outputs: int | None,
        *,
        inputs: int | None = None,
        scheme: Scheme = "orthogonal",
        output_gain: float = 1.0,
        weights: Mapping[str, Array] | None = None,
        batch_norm: bool = False,
        encoded: bool = False,
    ) -> Network:
        """A further network. It takes observations through an encoder of its own, or else `inputs` numbers.

        Without `outputs` it is only the encoder, for several networks to share. `weights` are added to its own.
        It sees the privileged keys too. With `share_encoder` or `memory`, the encoder is the policy's.
        Its widths are `value_hidden`, if that is set. One that takes `inputs` may have `batch_norm`:
        see `Network.measure`. `encoded` says that those inputs begin with an encoder's result.

        With candidates, a network that takes observations gives each candidate an equal share of its `outputs`.
        If they cannot be shared evenly, as a state's one value cannot, they are pooled over the candidates.
        """
        own = self._config.value_hidden
        config = self._config if own is None else attrs.evolve(self._config, hidden=own)
        return self._networks.build(
            name, outputs, inputs, config, scheme, output_gain, weights, batch_norm, encoded=encoded
        )

    def vector(self, name: str, initial: Array) -> Vector:
        """Weights that belong to no network, such as a temperature."""
        return self._networks.add(Vector(name, Parameters({name: initial}, self.compute)))

    def constant(self, values: Any) -> Callable[[], Tensor]:
        """A function that gives `values` within a gradient step. They stay on the device, as a CUDA graph needs."""
        held = Vector("constant", Parameters({"constant": np.asarray(values)}, self.compute))
        return lambda: held().detach()

    def optimizer(
        self,
        *networks: Network | Vector,
        name: str = "adam",
        eps: float = 1e-8,
        max_norm: float | None = None,
    ) -> Adam:
        """Adam for these networks, whose weights it gathers into one vector. A network has one optimiser."""
        return self._networks.add_optimizer(networks, name, eps, max_norm)

    def targets(self, optimizer: Adam) -> Targets:
        self._networks.targets.append(Targets(optimizer.parameters))
        return self._networks.targets[-1]

    def replay(self, capacity: int, alpha: float | None = None) -> Replay:
        """With `alpha`, steps are drawn by their priority to that power."""
        if self.encoder.memory:
            raise ConfigError(
                "algorithm.network.memory needs an on-policy algorithm, such as ppo. Here, use "
                "algorithm.network.history, or for images add [[env.wrappers]] with name = "
                '"gymnasium.wrappers:FrameStackObservation" and kwargs = { stack_size = 4 }.'
            )
        self._replay = Replay(self.spaces.observations, self.head, capacity, alpha, self.encoder.history)
        return self._replay

    def gradient_step(self, function: Callable[..., Any]) -> GradientStep:
        self._unchecked_steps.append(step := GradientStep(self.compute, function))
        return step

    def observe(self, batch: Batch, *, normalize: bool = True) -> None:
        """Moves the observation normaliser, notes any masks, and adds the steps to the replay if there is one."""
        if batch.masks is not None:
            self.head.check_masks(batch.masks)
        if self._replay is not None:
            self._replay.add(batch)
        if normalize and self.encoder.candidates:
            self.encoder.candidates.update(batch.observations, batch.masks)
        elif normalize:
            self.encoder.features.update(batch.observations)
        if (
            self.encoder.privileged
        ):  # No model holds this normaliser, so it moves while the policy is to stay.
            self.encoder.privileged.update(batch.observations)
        self.masked |= batch.masks is not None or (self._replay is not None and self._replay.masked)

    def inputs(
        self, observations: Columns, windows: Floats | None = None, masks: Flags | None = None
    ) -> Floats | Columns:
        """Observations as a column of a minibatch. With `history` they need their windows: see `Encoder.windows`.

        Candidates that `masks` forbid are left out of what is pooled.
        """
        encoder = self.encoder
        return (
            encoder.inputs(observations)
            if encoder.learned
            else encoder.flat_inputs(observations, windows, masks)
        )

    def masks(self, observations: Columns, masks: Flags | None) -> Flags | None:
        """The masks that go with `inputs`. They are `masks`, unless the number of candidates varies."""
        if self.encoder.candidates and self.spaces.observations.candidates:
            return self.encoder.candidates.rows.allowed(observations, None)
        return masks

    def sequences(self, batch: Batch) -> tuple[Floats | Columns, Floats | Columns]:
        """`inputs` for a batch's steps and for its final observations, with what `memory` or `history` needs."""
        windows, finals = self.encoder.windows, batch.final_observations
        seen: Any = self.inputs(batch.observations, windows(batch.observations, batch.carries), batch.masks)
        reached: Any = self.inputs(finals, windows(finals, batch.final_carries), batch.final_masks)
        return with_carries(batch, seen, reached) if self.encoder.memory else (seen, reached)

    def from_scratch(self, inputs: Any, starts: Flags, carries: Floats | None = None) -> Columns:
        """`inputs` for a network with `memory`, as sequences that begin at `starts` with `carries` or empty ones."""
        if carries is None:
            carries = np.zeros((len(starts), self.encoder.carry_size), np.float32)
        return in_sequences(inputs, carries, starts)

    def shuffle(self, batch: Batch) -> Integers:
        """The batch's rows in a new order, to cut minibatches from. With `memory`, sequences stay whole."""
        return shuffle_sequences(batch, self.rng) if self.encoder.memory else self.rng.permutation(len(batch))

    def columns(self, drawn: Transitions) -> dict[str, Any]:
        """Steps from the replay as a minibatch, with a column for each of their fields but `slots` and the windows."""
        columns = attrs.asdict(drawn, recurse=False)
        del columns["slots"]
        for when in ("", "next_"):
            observations, masks = columns[f"{when}observations"], columns[f"{when}masks"]
            columns[f"{when}observations"] = self.inputs(observations, columns.pop(f"{when}windows"), masks)
            columns[f"{when}masks"] = self.masks(observations, masks)
        return columns

    @functools.cached_property
    def _exporter(self) -> Exporter:
        policy = self._networks.policy
        if policy is None or policy.mlp is None:
            raise ValueError("There is no network for actors to run. Make one with Parts.policy.")
        acting = None if self.action_units else device_acting(self.head, policy, self.inputs, self._readout)
        return Exporter(
            self.spaces,
            self.head,
            self.encoder,
            policy.mlp,
            policy.parameters,
            agents=self._agents,
            readout=self._readout,
            bounded=policy.bounded_from is not None,
            noise_correlation=self._correlation,
            distribution=acting,
        )

    def models(self, *, epsilon: float = 0.0, least_correlation: float = 0.0) -> dict[str, Model]:
        """The policy as it is now. Its actors take a share `epsilon` of their actions uniformly."""
        # A run asks for its first models before it makes its folder, so a loss that cannot run stops it there.
        while self._unchecked_steps:
            self._unchecked_steps.pop().check_runnable()
        model = self._exporter.model(
            masked=self.masked, epsilon=epsilon, units=self.action_units, least_correlation=least_correlation
        )
        return {SOLE_POLICY: model}

    def state(self, arrays: Mapping[str, Array] | None = None, **values: Any) -> State:
        """All the parts, with the learner's further `arrays` and `values`."""
        own = self._networks.state()
        for features in self.encoder.normalizers:
            own |= features.state()
        own |= self.action_units.state() if self.action_units else {}
        replay = State({}) if self._replay is None else self._replay.state()
        described = self._exporter.describe() | {
            "masked": self.masked,
            "bounded": self._exporter.bounded,
            "rng": self.rng.bit_generator.state,
        }
        return State(
            {**own, **replay.arrays, **(arrays or {})},
            {**described, **replay.values, **values},
        )

    def restore(self, state: State, *keys: str) -> Mapping[str, Any]:
        """Restores every part, and returns the state's values. A state that lacks one of `keys` is refused."""
        if not state.values.keys() >= {"masked", "rng", *keys, *(() if self._replay is None else ["replay"])}:
            raise ConfigError(
                "The checkpoint is another algorithm's. Set algorithm.name back, or start afresh."
            )
        self._take_weights(state)
        for adam in self.optimizers:
            adam.restore(state.arrays)
        if self._replay is not None:
            self._replay.restore(state)
            self._drop_absurd(self._replay)
        self.rng.bit_generator.state = state.values["rng"]
        return state.values

    def _drop_absurd(self, replay: Replay) -> None:
        """A saved replay may hold values beyond the present `run.value_limit`, which also skew the normaliser."""
        if dropped := replay.drop_beyond(self._value_limit):
            logging.getLogger("relayrl").warning(
                "%d steps of the saved replay have a value beyond run.value_limit, and are dropped.", dropped
            )
            for features in self.encoder.normalizers:
                features.refit(replay.observations())

    def fitting_state(self, state: State | None) -> State | None:
        """A run's `state` to start from, or None if its critics saw other privileged keys. Its policy may still fit.

        Likewise None for a run with candidates in other spaces, such as with another number of them.
        """
        if state and self.encoder.candidates and state.values.get("spaces") != self.spaces.to_json():
            return None
        saved = state.values.get("network", {}).get("privileged", []) if state else []
        if state is None or saved == self._config.describe()["privileged"]:
            return state
        logging.getLogger("relayrl").warning(
            "run.start_from has another algorithm.network.privileged, so only its policy is taken, not its critics."
        )
        return None

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        """Takes every network and target from a run's `state`, or else the policy and its normaliser from a model."""
        if len(models) != 1:
            raise ConfigError(
                f"run.start_from holds the policies {', '.join(models)}, but this algorithm trains one. "
                "Give the folder of one of them."
            )
        if (state := self.fitting_state(state) if self.encoder.candidates else state) is not None:
            self._take_weights(state)
            return
        self.masked = self._exporter.load(next(iter(models.values())), self.action_units)
        self._set_bounded(self._exporter.bounded)
        for targets in self._networks.targets:
            targets.follow()

    def _take_weights(self, state: State) -> None:
        self._exporter.check_fits(state.values)
        for features in self.encoder.normalizers:
            features.restore(state.arrays)
        self._networks.load_weights(state.arrays)
        self.masked, self.action_units = state.values["masked"], ActionUnits.restore(state.arrays)
        self._set_bounded(state.values.get("bounded", False))

    def _set_bounded(self, bounded: bool) -> None:
        """Whether the policy's means pass through tanh is decided by the saved weights, which were learned so."""
        assert self._networks.policy is not None
        self._exporter.bounded = bounded
        self._networks.policy.bounded_from = self.head.logits if bounded else None
