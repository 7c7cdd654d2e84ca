"""Makes the parts of a learner, and then exports, saves and restores them together."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from relayrl_core import SOLE_POLICY, Batch, Columns, ConfigError, Context, Head, Model, Spaces, State
from relayrl_nets.arrays import Array, Floats
from relayrl_nets.config import NetworkConfig
from relayrl_nets.engines.step import GradientStep
from relayrl_nets.export.exporter import Exporter
from relayrl_nets.export.outputs import network_outputs
from relayrl_nets.networks.encoder import PREFIX, Encoder
from relayrl_nets.networks.mlp import Mlp
from relayrl_nets.networks.network import Network, Targets, Vector
from relayrl_nets.replay.replay import Replay, Transitions
from relayrl_nets.weights.adam import Adam
from relayrl_nets.weights.compute import Compute
from relayrl_nets.weights.parameters import Parameters

Scheme = Literal["orthogonal", "uniform"]
_Part = TypeVar("_Part", Network, Vector)
_TARGET = "target."
_NO_BOUND = 1e30  # `Head` takes such an action as it is drawn, which after tanh is within ±1.
_MOMENTS_BY_NAME = 2  # The checkpoint's version.


class Parts:
    """One policy, and the networks, optimisers, targets and replay that it learns with.

    `head` is a `Head`'s kind, and `normalize` standardises the observations. With several agents, each policy
    has its own `Parts`, which is given its `spaces`, its `agents`, an `rng` and the shared `compute`.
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
    ) -> None:
        self._config, self._agents, self.spaces = network, agents, spaces or context.spaces
        self._value_limit = context.value_limit
        self.head = Head(self.spaces.actions, head)
        if head == "squashed" and (np.abs([self.head.low, self.head.high]) >= _NO_BOUND).any():
            raise ConfigError(
                f"The action space is {self.spaces.action}, and so large a bound stands for none. This algorithm "
                "needs finite bounds on every continuous action. Wrap the environment, or choose another algorithm."
            )
        self.compute = compute or Compute(context, network)
        # A child of the seed, so that these draws are unrelated to those of an actor with the same seed.
        self.rng = rng or np.random.default_rng(context.seed).spawn(1)[0]
        with self.compute.learning():
            self.encoder = Encoder(self.spaces.observations, network, self.rng, normalize=normalize)
        self.masked = False
        """Whether any step came with a mask. The models then take one."""
        self._networks: dict[str, Network | Vector] = {}
        self._policy: Network | None = None
        self._optimizers: list[Adam] = []
        self._targets: list[Targets] = []
        self._replay: Replay | None = None

    def policy(
        self,
        name: str = "policy",
        *,
        scheme: Scheme = "orthogonal",
        output_gain: float = 1.0,
        log_std: float = 0.0,
    ) -> Network:
        """The network that actors run. It gives the head's logits and means.

        For a `squashed` head it also gives log standard deviations. A `gaussian` head's are its weight "log_std".
        """
        head = self.head
        spread = (
            {"log_std": np.full(head.parameters, log_std)}
            if head.kind == "gaussian" and head.parameters
            else {}
        )
        self._policy = self.network(
            name, network_outputs(head), scheme=scheme, output_gain=output_gain, weights=spread
        )
        return self._policy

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
        """
        encoder = self.encoder if inputs is None else None
        mlp = None if outputs is None else Mlp(name, inputs or self.encoder.size, outputs, self._config)
        with self.compute.learning():
            initial: dict[str, Array] = (
                {**mlp.initial(self.rng, scheme=scheme, output_gain=output_gain)} if mlp else {}
            )
            initial |= encoder.initial(name, self.rng) if encoder else {}
        initial |= {f"{name}.{key}": array for key, array in (weights or {}).items()}
        return self._keep(Network(name, encoder, mlp, Parameters(initial, self.compute)))

    def vector(self, name: str, initial: Array) -> Vector:
        """Weights that belong to no network, such as a temperature."""
        return self._keep(Vector(name, Parameters({name: initial}, self.compute)))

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
            if any(network.parameters is adam.parameters for adam in self._optimizers):
                raise ValueError(f'The network "{network.name}" has an optimiser already.')
        if any(adam.name == name for adam in self._optimizers):
            raise ValueError(f'There is an optimiser called "{name}" already. Give this one another name.')
        arrays = {key: array for network in networks for key, array in network.parameters.arrays().items()}
        mlps = [network.mlp for network in networks if isinstance(network, Network) and network.mlp]
        layers = {key for mlp in mlps for layer in mlp.layers for key in layer.keys}
        # Checkpoints of version 1 hold the moments by position, in this order.
        order = sorted(arrays, key=lambda key: (key not in layers, f".{PREFIX}" not in key))
        parameters = Parameters({key: arrays[key] for key in order}, self.compute)
        for network in networks:
            network.parameters = parameters
        self._optimizers.append(Adam(parameters, eps=eps, max_norm=max_norm, name=name))
        return self._optimizers[-1]

    def targets(self, optimizer: Adam) -> Targets:
        self._targets.append(Targets(optimizer.parameters))
        return self._targets[-1]

    def replay(self, capacity: int, alpha: float | None = None) -> Replay:
        """With `alpha`, steps are drawn by their priority to that power."""
        self._replay = Replay(self.spaces.observations, self.head, capacity, alpha)
        return self._replay

    def gradient_step(self, function: Callable[..., Any]) -> GradientStep:
        return GradientStep(self.compute, function)

    def observe(self, batch: Batch) -> None:
        """Moves the observation normaliser, notes any masks, and adds the steps to the replay if there is one."""
        if batch.masks is not None:
            self.head.check_masks(batch.masks)
        if self._replay is not None:
            self._replay.add(batch)
        self.encoder.features.update(batch.observations)
        self.masked |= batch.masks is not None or (self._replay is not None and self._replay.masked)

    def inputs(self, observations: Columns) -> Floats | Columns:
        """Observations as a column of a minibatch, for the networks that take them."""
        return (
            self.encoder.inputs(observations) if self.encoder.learned else self.encoder.features(observations)
        )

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
        }

    @functools.cached_property
    def _exporter(self) -> Exporter:
        if self._policy is None or self._policy.mlp is None:
            raise ValueError("There is no network for actors to run. Make one with Parts.policy.")
        policy = self._policy
        return Exporter(
            self.spaces, self.head, self.encoder, self._policy.mlp, policy.parameters, agents=self._agents
        )

    def models(self, *, epsilon: float = 0.0) -> dict[str, Model]:
        """The policy as it is now. Its actors take a share `epsilon` of their actions uniformly."""
        return {SOLE_POLICY: self._exporter.model(masked=self.masked, epsilon=epsilon)}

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
        for adam in self._optimizers:
            own |= adam.named_state()
        replay = State({}) if self._replay is None else self._replay.state()
        described = self._exporter.describe() | {"masked": self.masked, "rng": self.rng.bit_generator.state}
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
        for adam in self._optimizers:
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
        self.masked = self._exporter.load(*models.values())
        for targets in self._targets:
            targets.follow()

    def _take_weights(self, state: State) -> None:
        self._exporter.check_fits(state.values)
        self.encoder.features.restore(state.arrays)
        for weights, prefix in self._weights().items():
            weights.load(
                {key.removeprefix(prefix): a for key, a in state.arrays.items() if key.startswith(prefix)}
            )
        self.masked = state.values["masked"]
