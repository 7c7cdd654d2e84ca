"""All that lies between an observation and an MLP: features, CNNs for images, or the user's module."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from relayrl_core import Columns, ConfigError, Head, InputError, Layout
from relayrl_nets.arrays import Array, Flags, Floats
from relayrl_nets.config import NetworkConfig
from relayrl_nets.graph import Graph
from relayrl_nets.images import find_images, report_flattened
from relayrl_nets.networks.candidates import CandidateFeatures, CandidateRows
from relayrl_nets.networks.cnn import Cnn
from relayrl_nets.networks.features import Features, port_dtype, port_name
from relayrl_nets.networks.history import History
from relayrl_nets.networks.memory import CARRY, Memory
from relayrl_nets.privileged import policy_layout
from relayrl_nets.tensors.functions import Tensor, cat
from relayrl_nets.weights.devices import require

if TYPE_CHECKING:
    from relayrl_nets.networks.own_module import OwnModule

VECTOR, _PRIVILEGED = "features", "privileged"
PREFIX = "encoder."
_NO_HISTORY = "algorithm.network.history is set, but this algorithm does not take it. Remove it."


def _find_candidates(
    whole: Layout, seen: Layout, network: NetworkConfig, head: Head | None, normalize: bool, name: str
) -> CandidateFeatures | None:
    """`seen` is the `whole` observation without its privileged keys."""
    if not (whole.candidates or network.candidates is not None):
        return None
    in_the_way = {
        "algorithm.network.encoder": network.encoder or network.encoder_kwargs,
        "algorithm.network.memory": network.memory,
        "algorithm.network.history": network.history,
        "algorithm.network.privileged": whole.candidates and network.privileged,
        "an image in the observation": find_images(seen).keys() - {network.candidates},
        "this algorithm": head is None,
    }
    if culprit := next((what for what, is_there in in_the_way.items() if is_there), None):
        raise ConfigError(f"Candidates cannot be used with {culprit}. Do without one of the two.")
    assert head is not None
    rows = CandidateRows.find(seen, head, network.candidates)
    return CandidateFeatures(rows, normalize=normalize, name=name) if rows else None


class Encoder:
    """Describes the mapping to `size` numbers. It holds no weights, so one serves any number of networks.

    Each network has its own `initial(NAME, rng)`, and runs on `inputs(observations)`. Unless `learned`, it
    is no more than its `features`. A user's module that cannot be built, run or exported raises
    `ConfigError` here.

    The policy gets the first `policy_size` numbers, which come from `layout`. The rest are the privileged keys,
    flattened, for the other networks. With `network.history` it needs the `head`.
    """

    def __init__(
        self,
        layout: Layout,
        network: NetworkConfig,
        rng: np.random.Generator,
        *,
        normalize: bool = False,
        name: str = "features",
        head: Head | None = None,
    ) -> None:
        whole = layout
        self.layout = layout = policy_layout(whole, network.privileged)
        self.privileged: Features | None = None
        if withheld := whole.leaves.keys() - layout.leaves.keys():
            self.privileged = Features(whole, normalize=normalize, name=_PRIVILEGED, paths=withheld)
        self.module: OwnModule | None = None
        self.cnns: dict[str, Cnn] = {}
        self.candidates = _find_candidates(whole, layout, network, head, normalize, name)
        """If the observation has candidates, this is `features` too."""
        if self.candidates:
            paths = list(layout.leaves)
        elif network.encoder is None:
            if network.encoder_kwargs:
                raise ConfigError(
                    "algorithm.network.encoder_kwargs is set, but there is no algorithm.network.encoder to "
                    "take them. Name one, or remove them."
                )
            self.cnns = {
                path: Cnn(space, network.cnn == "nature") for path, space in find_images(layout).items()
            }
            paths = [path for path in layout.leaves if path not in self.cnns]
            report_flattened(layout)
        else:
            for package in ("torch", "onnxscript"):  # torch exports a module to ONNX through onnxscript.
                require(package, "algorithm.network.encoder")
            from relayrl_nets.networks import own_module

            self.module = own_module.OwnModule(network.encoder, network.encoder_kwargs, layout, rng)
            paths = [path for path, leaf in layout.leaves.items() if normalize and leaf.dtype.kind == "f"]
        self.features = self.candidates or Features(layout, normalize=normalize, name=name, paths=paths)
        """Covers the leaves that are flattened. The encoder's owner updates, saves and restores it."""
        self._whole = {path: leaf for path, leaf in layout.leaves.items() if path not in paths}
        self.learned = bool(self.module or self.cnns or network.memory)
        self._uniform = network.ortho_init is False
        widths = [self.features.size, *(cnn.size for cnn in self.cnns.values())]
        size = self.module.size if self.module else sum(widths)
        if not size:
            raise ConfigError(
                f"The observation space {layout.space} has no elements. Give it one, even a constant."
            )
        self.history = self._make_history(network, head) if network.history else None
        size = self.history.size if self.history else self.candidates.width if self.candidates else size
        self.memory = Memory(network.memory, size, network.memory_size) if network.memory else None
        self.policy_size = self.memory.size if self.memory else size
        extra = self.privileged.size if self.privileged else 0
        self.size = self.policy_size + extra
        self.flat_size = self.size if self.candidates else (self.history or self.features).size + extra
        self.carry_size = carrier.carry_size if (carrier := self.history or self.memory) else 0

    def _make_history(self, network: NetworkConfig, head: Head | None) -> History:
        if network.memory:
            raise ConfigError(
                "algorithm.network has both history and memory, and a policy has one carry. Remove one."
            )
        if self.learned:
            what = "your own encoder" if self.module else "images"
            raise ConfigError(
                f"algorithm.network.history is for flattened observations, and not for {what}. Stack frames instead: "
                'add [[env.wrappers]] with name = "gymnasium.wrappers:FrameStackObservation".'
            )
        if head is None:
            raise ConfigError(_NO_HISTORY)
        return History(network.history, self.features, head)

    @property
    def normalizers(self) -> list[Features]:
        return [self.features, self.privileged] if self.privileged else [self.features]

    def windows(self, observations: Columns, carries: Floats | None) -> Floats | None:
        """For `flat_inputs`, from the actors' carries. None without a history."""
        if self.history is None:
            return None
        if carries is None:
            raise InputError(
                "The policy has a history, but these steps have no carries. Let its own model act."
            )
        return self.history.from_carries(observations, carries)

    def flat_inputs(
        self, observations: Columns, windows: Floats | None = None, masks: Flags | None = None
    ) -> Floats:
        """The leaves that are flattened, as [rows, flat_size]. Unless the encoder is `learned`, this is its result."""
        if self.candidates:
            features = self.candidates(observations, masks)
        elif self.history is None:
            features = self.features(observations)
        elif windows is None:
            raise ConfigError(_NO_HISTORY)
        else:
            features = self.history.scale(windows)
        return np.hstack([features, self.privileged(observations)]) if self.privileged else features

    def inputs(self, observations: Columns) -> Columns:
        """What a learned encoder takes, with a row per observation. Images stay uint8, and are not copied."""
        arrays = {
            port_name(path): observations[path].astype(port_dtype(leaf), copy=False)
            for path, leaf in self._whole.items()
        }
        arrays |= {_PRIVILEGED: self.privileged(observations)} if self.privileged else {}
        return arrays | ({VECTOR: self.features(observations)} if self.features.size else {})

    def __call__(self, weights: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        """From what `inputs` gave, as tensors, to [rows, policy_size]. `weights` lack the network's prefix."""
        features = self._encode_in_torch(weights, inputs) if self.module or self.cnns else inputs[VECTOR]
        if self.memory is None:
            return features
        if CARRY not in inputs:
            raise ConfigError(
                "algorithm.network.memory is set, but this algorithm does not learn from sequences. Remove it."
            )
        return self.memory(weights, features, inputs)

    def fit_to(self, encoded: Tensor, inputs: Any, is_policy: bool) -> Tensor:
        """What an MLP takes: the policy's without the privileged values, and any other with them."""
        if self.privileged is None:
            return encoded
        if self.learned:
            return encoded if is_policy else cat([encoded, inputs[_PRIVILEGED]], 1)
        return encoded[:, : self.policy_size] if is_policy else encoded

    def _encode_in_torch(self, weights: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        from relayrl_nets.networks.convolving import convolve

        if self.module:
            leaves = {
                path: inputs[VECTOR][:, span].reshape(-1, *self.layout.leaves[path].shape)
                for path, span in self.features.spans().items()
            }
            return self.module(
                [leaves[p] if p in leaves else inputs[port_name(p)] for p in self.layout.leaves], weights
            )
        pieces = [inputs[VECTOR]] if self.features.size else []
        for index, (path, cnn) in enumerate(self.cnns.items()):
            pieces.append(convolve(cnn, f"cnn{index}", weights, inputs[port_name(path)]))
        return pieces[0] if len(pieces) == 1 else cat(pieces, 1)

    def initial(self, name: str, rng: np.random.Generator) -> dict[str, Floats]:
        """First weights for the network `name`, each called `NAME.encoder.KEY`."""
        arrays = self.module.initial(rng) if self.module else {}
        for index, cnn in enumerate(self.cnns.values()):
            arrays |= {f"cnn{index}.{key}": array for key, array in cnn.initial(rng, self._uniform).items()}
        arrays |= self.memory.initial(rng) if self.memory else {}
        return {f"{name}.{PREFIX}{key}": array for key, array in arrays.items()}

    @staticmethod
    def weights(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Those of `arrays` that are the encoder of the network `name`, by their names in the graph."""
        return {k.removeprefix(f"{name}."): a for k, a in arrays.items() if k.startswith(f"{name}.{PREFIX}")}

    def add_nodes(self, graph: Graph) -> str:
        """Adds the inputs and the nodes, but not `weights`, and returns the result's name. A history adds its own."""
        value = self._add_front(graph)
        return self.memory.add_nodes(graph, value, PREFIX) if self.memory else value

    def _add_front(self, graph: Graph) -> str:
        leaves = {
            p: graph.input(port_name(p), port_dtype(leaf), leaf.shape) for p, leaf in self._whole.items()
        }
        pieces = [self.features.add_nodes(graph)] if self.features.size else []
        if self.module:
            for path, span in self.features.spans().items():
                columns = graph.columns(pieces[0], span, self.features.size)
                leaves[path] = graph.reshape(columns, self.layout.leaves[path].shape)
            return graph.embed(self.module.graph, PREFIX, [leaves[path] for path in self.layout.leaves])
        for index, (path, cnn) in enumerate(self.cnns.items()):
            pieces.append(cnn.add_nodes(graph, leaves[path], f"{PREFIX}cnn{index}."))
        return graph.join(pieces)
