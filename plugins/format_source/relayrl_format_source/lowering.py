"""The one walk over a policy's ONNX graph, and the checks on what goes in and comes out."""

import inspect
import json

import numpy as np
import onnx

from relayrl_core import Head, Layout, Meaning, Model, ModelError
from relayrl_format_source.builder import Builder, Computed, Value, rearranged
from relayrl_format_source.operators import OPERATORS, UnsupportedError
from relayrl_format_source.program import Program

_LARGEST_EXACT = 2**24
"""Up to here, a float32 holds every whole number."""
_INSTEAD = "Run the model with an ONNX runtime, or train it with the built-in networks."


def lower_for_acting(model: Model) -> Program:
    """A program that checks its input, and takes the best action.

    Its `given` is the input, the mask and the carry. Its `results` are the action, the next carry and the
    model's first output. The spans of those parts lie within the two.
    """
    walk = _Walk(model, check_layers=True)
    builder, spaces = walk.builder, walk.meaning.spaces
    sizes = [walk.input_size, walk.mask_size, walk.meaning.carry_size]
    given = builder.allocate([sum(sizes)])
    observation, mask, carry = map(Computed, np.split(given.addresses, np.cumsum(sizes)[:-1]))
    builder.check("finite", given)
    walk.feed(observation, carry, mask)
    walk.check_discrete_inputs()
    walk.check_masks()
    output, next_carry = walk.flat("output"), walk.next_carry()
    for each in (output, next_carry):
        if each.size:
            builder.check("finite", each, "overflow")
    if spaces.observations.candidates:  # The graph has no mask, but here the mask says which rows are filled.
        action = builder.place(
            OPERATORS["ArgMax"](builder, OPERATORS["Where"](builder, mask, output, np.array(-np.inf)))
        )
    else:
        action = builder.join([walk.flat(_port("action", path)) for path in spaces.actions.leaves])
    results = builder.join([action, next_carry, output])
    return builder.finish({"given": given}, {"results": results}).dividing(
        given={"input": observation.size, "mask": mask.size, "carry": carry.size},
        results={"action": action.size, "next_carry": next_carry.size, "output": output.size},
    )


def lower_for_sampling(model: Model, observations: Layout | None = None) -> Program:
    """A program without checks, from `input` and `carry` to the `distribution` to draw from and `next_carry`."""
    walk = _Walk(model, check_layers=False, observations=observations)
    observation, carry = (walk.builder.allocate([n]) for n in (walk.input_size, walk.meaning.carry_size))
    walk.feed(observation, carry, None)
    distribution = walk.flat(
        "distribution" if walk.head.parameters or "distribution" in walk.outputs else "output"
    )
    return walk.builder.finish(
        {"input": observation, "carry": carry},
        {"distribution": distribution, "next_carry": walk.next_carry()},
    )


def _port(role: str, path: str) -> str:
    return f"{role}.{path}" if path else role


def _read_graph(model: Model) -> tuple[onnx.GraphProto, Meaning]:
    if model.metadata.model_type != "onnx":
        raise ModelError("The model is TorchScript, and only an ONNX graph can be translated.")
    graph = onnx.load_from_string(model.snapshot().data).graph
    used = {f"{node.domain}.{node.op_type}".removeprefix("ai.onnx.").lstrip(".") for node in graph.node}
    if unknown := sorted(used - OPERATORS.keys()):
        # JSON spells out the control characters that could hide a line in a terminal.
        names = ", ".join(json.dumps(name)[1:-1] for name in unknown)
        raise ModelError(f"The model cannot be translated, because of the operator {names}. {_INSTEAD}")
    if model.metadata.meaning is None:
        raise ModelError(f"The model is from another tool, and does not give its spaces. {_INSTEAD}")
    return graph, model.metadata.meaning


class _Walk:
    """Lowers the nodes that each output needs, when that output is asked for."""

    def __init__(self, model: Model, check_layers: bool, observations: Layout | None = None) -> None:
        """`check_layers` refuses an overflow where it arises, since under -ffast-math a later clip may hide it."""
        self._check_layers = check_layers
        self._graph, self.meaning = _read_graph(model)
        spaces = self.meaning.spaces
        for layout in (spaces.observations, spaces.actions):
            for path, leaf in layout.leaves.items():
                categories = leaf.categories()
                if categories and (np.abs(categories[0]) + categories[1] > _LARGEST_EXACT).any():
                    raise ModelError(
                        f"{layout.name(path)} has values beyond {_LARGEST_EXACT:,}, which a float cannot hold "
                        "exactly. Run the model with an ONNX runtime."
                    )
        self.builder, self.head = Builder(), Head(spaces.actions, self.meaning.head)
        self.outputs = [port.name for port in self._graph.output]
        self._given = observations or spaces.observations
        self.input_size = sum(leaf.size for leaf in self._given.leaves.values())
        takes_mask = any(port.name == "mask" for port in self._graph.input) or bool(
            spaces.observations.candidates
        )
        self.mask_size = self.head.logits * takes_mask
        self._values: dict[str, Value] = {
            tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in self._graph.initializer
        }

    def feed(self, observation: Computed, carry: Computed, mask: Computed | None) -> None:
        start = 0
        for path, leaf in self._given.leaves.items():
            addresses = observation.addresses[start : start + leaf.size].reshape(1, *leaf.shape)
            self._values[_port("input", path)] = Computed(addresses, leaf.dtype.kind != "f")
            start += leaf.size
        self._values["carry"] = Computed(carry.addresses[None])
        if mask is None:  # A history's next carry holds the best action, which the client then replaces.
            self._values["mask"] = np.ones((1, self.mask_size), bool)
        elif mask.size:
            self._values["mask"] = Computed(mask.addresses[None], whole=True)

    def check_discrete_inputs(self) -> None:
        for path, leaf in self.meaning.spaces.observations.leaves.items():
            if leaf.size and (categories := leaf.categories()) is not None:
                first, count = categories
                low, high = self.builder.contiguous(first), self.builder.contiguous(first + count - 1)
                self.builder.check("within", self.flat(_port("input", path)), low=low, high=high)

    def check_masks(self) -> None:
        """Every choice needs an option that both the mask and the observation's own `action_mask` allow."""
        masks: list[Value] = [self.flat("mask")] if self.mask_size else []
        if paths := self.head.mask_paths(self.meaning.spaces.observations.leaves):
            masks.append(self.builder.join([self.flat(_port("input", path)) for path in paths]))
        if masks:
            allowed = self.builder.place(OPERATORS["Mul"](self.builder, *masks) if masks[1:] else masks[0])
            for group in self.head.groups:
                self.builder.check("allows", Computed(allowed.addresses[group]))

    def next_carry(self) -> Computed:
        return self.flat("next_carry") if self.meaning.carry_size else self.builder.allocate([0])

    def flat(self, name: str) -> Computed:
        """The graph's value of that name, as one vector."""
        wanted, nodes = {name}, []
        for node in reversed(self._graph.node):
            if wanted.intersection(node.output) - self._values.keys():
                wanted.update(node.input)
                nodes.append(node)
        produced = {output for node in nodes for output in node.output}
        if missing := sorted(wanted - produced - self._values.keys() - {""}):
            raise ModelError(f"The model's graph is not a policy's: it has no {missing[0]!r:.80}. {_INSTEAD}")
        for node in reversed(nodes):
            self._values[node.output[0]] = value = self._lower(node)
            if self._check_layers and node.op_type in ("Gemm", "MatMul", "Conv"):
                self.builder.check("finite", value, "overflow")
        return self.builder.place(rearranged(self._values[name], np.ravel))

    def _lower(self, node: onnx.NodeProto) -> Value:
        inputs = [self._values[name] if name else None for name in node.input]
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        operator = OPERATORS[node.op_type]
        try:
            if any(node.output[1:]):
                raise UnsupportedError("with several outputs")
            try:
                inspect.signature(operator).bind(self.builder, *inputs, **attributes)
            except TypeError as cause:
                raise UnsupportedError(f"with these inputs and attributes ({cause})") from cause
            return operator(self.builder, *inputs, **attributes)
        except UnsupportedError as cause:
            raise ModelError(
                f"The model cannot be translated, because of the operator {node.op_type} {cause}. {_INSTEAD}"
            ) from cause
