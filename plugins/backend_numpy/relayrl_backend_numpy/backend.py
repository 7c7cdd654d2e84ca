"""Runs ONNX models on onnx's reference evaluator."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from relayrl_core import Metadata, ModelError, Port

_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor, wherever it lies: initializers, attributes, subgraphs, functions, sparse tensors."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(child)


def _port(value: onnx.ValueInfoProto, optional: bool = False) -> Port:
    if not isinstance(value.name, str):  # Protobuf hands over bytes that it cannot decode.
        raise ValueError("a name is not UTF-8 text")
    if not value.type.HasField("tensor_type"):
        return Port(value.name, value.type.WhichOneof("value") or "untyped", None, optional)
    tensor = value.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Port(value.name, dtype, shape if tensor.HasField("shape") else None, optional)


class NumpySession:
    def __init__(self, model: onnx.ModelProto, weights: Mapping[str, NDArray[Any]]) -> None:
        initializers = {tensor.name for tensor in model.graph.initializer}
        if unknown := sorted(weights.keys() - initializers):
            raise ModelError(f"the graph has no weights named {', '.join(unknown)}. Export it again.")
        self.inputs = [_port(value, value.name in initializers) for value in model.graph.input]
        self.outputs = [_port(value) for value in model.graph.output]
        self._bfloat16_inputs = {port.name for port in self.inputs if port.dtype == "bfloat16"}
        self._weights = dict(weights)
        self._evaluator = ReferenceEvaluator(model)
        self._lock = threading.Lock()  # Some operators keep state on themselves during a call.

    def run(self, outputs: list[str], inputs: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        # The evaluator lets whatever is fed override an initializer, so live weights are simply fed.
        fed = self._weights | inputs
        for name in self._bfloat16_inputs & inputs.keys():
            fed[name] = inputs[name].astype(_BFLOAT16)
        # An overflow in a branch that the graph discards is no fault, and the policy checks what is left.
        with self._lock, np.errstate(all="ignore"):
            results: Any = self._evaluator.run(outputs, fed)
        # A result may be an input or a weight itself, so each is copied.
        return [np.array(each, np.float32 if each.dtype == _BFLOAT16 else None) for each in results]


class NumpyBackend:
    def open(
        self, data: bytes, metadata: Metadata | None, weights: Mapping[str, NDArray[Any]]
    ) -> NumpySession:
        if metadata is not None and metadata.model_type != "onnx":
            raise ModelError('the backend "numpy" cannot run TorchScript. Use the backend "torch".')
        try:
            model = onnx.load_model_from_string(data)
            for tensor in _tensors(model):
                if tensor.data_location == onnx.TensorProto.EXTERNAL:
                    raise ModelError(
                        f'the tensor "{tensor.name}" is external data, and a model may read no other file. '
                        "Export it again with its weights inside."
                    )
            # Protobuf reads a file that is cut between two fields without complaint.
            if not (model.graph.output and model.opset_import):
                raise ValueError("it lacks a graph or an operator set")
            return NumpySession(model, weights)
        except ModelError:
            raise
        except NotImplementedError as cause:
            raise ModelError(
                f'the backend "numpy" lacks an operator ({cause!s:.400}). Use the backend "onnx".'
            ) from cause
        except Exception as cause:  # The errors of protobuf and of the evaluator share no base class.
            raise ModelError(
                f"not a whole, valid ONNX model ({cause!s:.400}). Restore the file, or export it again."
            ) from cause
