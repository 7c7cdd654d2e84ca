"""Makes the parts of a learner, and then exports, saves and restores them together."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import attrs
import numpy as np

from relayrl_core import (
    SOLE_POLICY,
    Batch,
    Columns,
    ConfigError,
    Context,
    Head,
    InputError,
    Model,
    Spaces,
    State,
)
from relayrl_nets.arrays import Array, Flags, Floats, Integers
from relayrl_nets.config import NetworkConfig
from relayrl_nets.engines.step import GradientStep
from relayrl_nets.export.action_units import ActionUnits
from relayrl_nets.export.device_acting import device_acting
from relayrl_nets.export.exporter import Exporter
from relayrl_nets.export.outputs import network_outputs
from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.networks.network import Network, Targets, Vector
from relayrl_nets.networks.sequences import in_sequences, sequence_starts
from relayrl_nets.replay.replay import Replay, Transitions
from relayrl_nets.tensors.functions import Tensor
from relayrl_nets.weights.adam import Adam
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.parameters import Parameters

Scheme = Literal["orthogonal", "uniform"]
_Part = TypeVar("_Part", Network, Vector)
_TARGET = "target."
_MOMENTS_BY_NAME = 2  # The checkpoint's version.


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
            self.encoder = Encoder(self.spaces.observations, network, self.rng, normalize=normalize)
        self.masked = False
        """Whether any step came with a mask. The models then take one."""
        self.action_units: ActionUnits | None = None
        """Those in which the policy learns its continuous actions, if not the head's."""
        self._networks: dict[str, Network | Vector] = {}
        self._policy: Network | None = None
        self.optimizers: list[Adam] = []
        self._targets: list[Targets] = []
        self._replay: Replay | None = None

    def _check_bounds(self) -> None:
        """`Head` takes an action without bounds as it is drawn, which after tanh is within ±1."""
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
        head = self.head
        spread = (
            {"log_std": np.full(head.parameters, log_std)}
            if head.kind == "gaussian" and head.parameters
            else {}
        )
        outputs, self._readout = network_outputs(head) if readout is None else len(readout), readout
        self._policy = self._build(name, outputs, None, self._config, scheme, output_gain, spread)
        if bounded:
            self._check_bounds()
            self._policy.bounded_from = head.logits
        return self._policy

    def fit_action_units(self, actions: Floats) -> None:
        """Has the policy learn actions without bounds in units of these, which are as `Head.encode` gives them."""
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
    ) -> Network:
        """It takes observations through an encoder of its own, or else `inputs` numbers.

        Without `outputs` it is only the encoder, for several networks to share. `weights` are further ones.
        With `share_encoder` or `memory`, the encoder is the policy's. Its widths are `value_hidden`, if that is set.
        """
        own = self._config.value_hidden
        config = self._config if own is None else attrs.evolve(self._config, hidden=own)
        return self._build(name, outputs, inputs, config, scheme, output_gain, weights)

    def _build(
        self,
        name: str,
        outputs: int | None,
        inputs: int | None,
        config: NetworkConfig,
        scheme: Scheme,
        output_gain: float,
        weights: Mapping[str, Array] | None,
    ) -> Network:
        encoder = self.encoder if inputs is None else None
        owner = self._policy if encoder and (config.share_encoder or config.memory) else None
        if config.ortho_init is not None:
            scheme, output_gain = ("orthogonal", output_gain) if config.ortho_init else ("uniform", 1.0)
        mlp = None if outputs is None else Mlp(name, inputs or self.encoder.size, outputs, config)
        with self.compute.learning():
            initial: dict[str, Array] = (
                {**mlp.initial(self.rng, scheme=scheme, output_gain=output_gain)} if mlp else {}
            )
            initial |= encoder.initial(name, self.rng) if encoder and not owner else {}
        initial |= {f"{name}.{key}": array for key, array in (weights or {}).items()}
        return self._keep(Network(name, encoder, mlp, Parameters(initial, self.compute), owner=owner))

    def vector(self, name: str, initial: Array) -> Vector:
        """Weights that belong to no network, such as a temperature."""
        return self._keep(Vector(name, Parameters({name: initial}, self.compute)))

    def constant(self, values: Any) -> Callable[[], Tensor]:
        """A function that gives them within a gradient step. They lie on the device, so a step can be captured."""
        held = Vector("constant", Parameters({"constant": np.asarray(values)}, self.compute))
        return lambda: held().detach()

    def _keep(self, part: _Part) -> _Part:
        if self._networks.setdefault(part.name, part) is not part:
            raise ValueError(f'There is a network or vector called "{part.name}" already.')
        return part

    def optimizer(
        self,
        *networks: Network | Vector,
        name: str = "adam",
        eps: float = 1e-8,
        max_norm: float | None = None,
    ) -> Adam:
        """Adam for these networks, whose weights it gathers into one vector. A network has one optimiser."""
        for network in networks:
            if any(network.parameters is adam.parameters for adam in self.optimizers):
                raise ValueError(f'The network "{network.name}" has an optimiser already.')
        if any(adam.name == name for adam in self.optimizers):
            raise ValueError(f'There is an optimiser called "{name}" already. Give this one another name.')
        arrays = {key: array for network in networks for key, array in network.parameters.arrays().items()}
        mlps = [network.mlp for network in networks if isinstance(network, Network) and network.mlp]
        layers = {key for mlp in mlps for layer in mlp.layers for key in layer.keys}
        # Checkpoints of version 1 hold the moments by position, in this order.
        order = sorted(arrays, key=lambda key: (key not in layers, f".{PREFIX}" not in key))
        parameters = Parameters({key: arrays[key] for key in order}, self.compute)
        for network in networks:
            network.parameters = parameters
        self.optimizers.append(Adam(parameters, eps=eps, max_norm=max_norm, name=name))
        return self.optimizers[-1]

    def targets(self, optimizer: Adam) -> Targets:
        self._targets.append(Targets(optimizer.parameters))
        return self._targets[-1]

    def replay(self, capacity: int, alpha: float | None = None) -> Replay:
        """With `alpha`, steps are drawn by their priority to that power."""
        if self.encoder.memory:
            raise ConfigError(
                "algorithm.network.memory needs an on-policy algorithm, such as ppo. Here, stack frames instead: "
                'add [[env.wrappers]] with name = "gymnasium.wrappers:FrameStackObservation" and '
                "kwargs = { stack_size = 4 }."
            )
        self._replay = Replay(self.spaces.observations, self.head, capacity, alpha)
        return self._replay

    def gradient_step(self, function: Callable[..., Any]) -> GradientStep:
        return GradientStep(self.compute, function)

    def observe(self, batch: Batch, *, normalize: bool = True) -> None:
        """Moves the observation normaliser, notes any masks, and adds the steps to the replay if there is one."""
        if batch.masks is not None:
            self.head.check_masks(batch.masks)
        if self._replay is not None:
            self._replay.add(batch)
        if normalize:
            self.encoder.features.update(batch.observations)
        self.masked |= batch.masks is not None or (self._replay is not None and self._replay.masked)

    def inputs(self, observations: Columns) -> Floats | Columns:
        """Observations as a column of a minibatch, for the networks that take them."""
        return (
            self.encoder.inputs(observations) if self.encoder.learned else self.encoder.features(observations)
        )

    def sequences(self, batch: Batch) -> tuple[Floats | Columns, Floats | Columns]:
        """`inputs` for a batch's steps and for its final observations, with what `memory` needs if that is set."""
        seen: Any = self.inputs(batch.observations)
        reached: Any = self.inputs(batch.final_observations)
        if not self.encoder.memory:
            return seen, reached
        if batch.carries is None or batch.final_carries is None:
            raise InputError(
                "The policy is recurrent, but these steps have no carries. Let its own model act."
            )
        alone = np.ones(len(batch.lengths), bool)
        return in_sequences(seen, batch.carries, sequence_starts(batch)), in_sequences(
            reached, batch.final_carries, alone
        )

    def from_scratch(self, inputs: Any, starts: Flags) -> Columns:
        """`inputs` for a network with `memory`, as sequences that begin at `starts` with an empty carry."""
        assert self.encoder.memory is not None
        carries = np.zeros((len(starts), self.encoder.memory.carry_size), np.float32)
        return in_sequences(inputs, carries, starts)

    def shuffle(self, batch: Batch) -> Integers:
        """Its rows in a new order, to cut minibatches from. With `memory`, sequences stay whole."""
        if not self.encoder.memory:
            return self.rng.permutation(len(batch))
        sequence = np.cumsum(sequence_starts(batch)) - 1
        return np.argsort(self.rng.permutation(int(sequence[-1]) + 1)[sequence], kind="stable")

    def columns(self, drawn: Transitions) -> dict[str, Any]:
        """Steps from the replay as a minibatch, with a column for each of their fields but `slots`."""
        return {
            "observations": self.inputs(drawn.observations),
            "next_observations": self.inputs(drawn.next_observations),
            "masks": drawn.masks,
            "next_masks": drawn.next_masks,
            "actions": drawn.actions,
            "rewards": drawn.rewards,
            "terminated": drawn.terminated,
            "weights": drawn.weights,
            "discounts": drawn.discounts,
        }

    @functools.cached_property
    def _exporter(self) -> Exporter:
        if self._policy is None or self._policy.mlp is None:
            raise ValueError("There is no network for actors to run. Make one with Parts.policy.")
        policy = self._policy
        return Exporter(
            self.spaces,
            self.head,
            self.encoder,
            self._policy.mlp,
            policy.parameters,
            agents=self._agents,
            readout=self._readout,
            bounded=policy.bounded_from is not None,
            noise_correlation=self._correlation,
            distribution=None
            if self.action_units
            else device_acting(self.head, policy, self.inputs, self._readout),
        )

    def models(self, *, epsilon: float = 0.0) -> dict[str, Model]:
        """The policy as it is now. Its actors take a share `epsilon` of their actions uniformly."""
        return {
            SOLE_POLICY: self._exporter.model(masked=self.masked, epsilon=epsilon, units=self.action_units)
        }

    def _weights(self) -> dict[Parameters, str]:
        """With the prefix of their names in a checkpoint."""
        own = {network.parameters: "" for network in self._networks.values()}
        return own | {targets.parameters: _TARGET for targets in self._targets}

    def state(self, arrays: Mapping[str, Array] | None = None, **values: Any) -> State:
        """All the parts, with the learner's further `arrays` and `values`."""
        own = {
            prefix + key: a
            for weights, prefix in self._weights().items()
            for key, a in weights.arrays().items()
        }
        for adam in self.optimizers:
            own |= adam.named_state()
        own |= self.action_units.state() if self.action_units else {}
        replay = State({}) if self._replay is None else self._replay.state()
        described = self._exporter.describe() | {
            "masked": self.masked,
            "bounded": self._exporter.bounded,
            "rng": self.rng.bit_generator.state,
        }
        return State(
            {**own, **self.encoder.features.state(), **replay.arrays, **(arrays or {})},
            {**described, **replay.values, **values},
            version=_MOMENTS_BY_NAME,
        )

    def restore(self, state: State, *keys: str) -> Mapping[str, Any]:
        """Returns the state's values. One that lacks any of `keys` is another algorithm's."""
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
        """The first release's servers let any finite value into the replay and the normaliser."""
        if dropped := replay.drop_beyond(self._value_limit):
            logging.getLogger("relayrl").warning(
                "%d steps of the saved replay have a value beyond run.value_limit, and are dropped.", dropped
            )
            self.encoder.features.refit(replay.observations())

    def start_from(self, models: Mapping[str, Model], state: State | None) -> None:
        """A bundle has only the policy and its normaliser. A run's state has every network and target."""
        if len(models) != 1:
            raise ConfigError(
                f"run.start_from holds the policies {', '.join(models)}, but this algorithm trains one. "
                "Give the folder of one of them."
            )
        if state is not None:
            self._take_weights(state)
            return
        self.masked = self._exporter.load(next(iter(models.values())), self.action_units)
        self._bound(self._exporter.bounded)
        for targets in self._targets:
            targets.follow()

    def _take_weights(self, state: State) -> None:
        self._exporter.check_fits(state.values)
        self.encoder.features.restore(state.arrays)
        for weights, prefix in self._weights().items():
            weights.load(
                {key.removeprefix(prefix): a for key, a in state.arrays.items() if key.startswith(prefix)}
            )
        self.masked, self.action_units = state.values["masked"], ActionUnits.restore(state.arrays)
        self._bound(state.values.get("bounded", False))

    def _bound(self, bounded: bool) -> None:
        """The means stay as the weights were learned with."""
        assert self._policy is not None
        self._exporter.bounded, self._policy.bounded_from = bounded, self.head.logits if bounded else None
