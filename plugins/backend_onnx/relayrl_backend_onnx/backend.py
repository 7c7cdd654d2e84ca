"""Opens ONNX models as onnxruntime sessions."""

import functools
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from relayrl_core import ConfigError, Metadata, ModelError, Port

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read once, on import.
import onnxruntime as ort

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_ERRORS_ONLY = 4  # Failures reach the caller as exceptions; the log would repeat them.


def _port(argument: Any, optional: bool = False) -> Port:
    name = argument.type.removeprefix("tensor(").removesuffix(")")
    # onnxruntime gives an empty list both for a scalar and for a shape that it does not know.
    shape = tuple(n if isinstance(n, int) and n > 0 else None for n in argument.shape) or None
    return Port(argument.name, _NUMPY_NAMES.get(name, name), shape, optional)


def _bind(
    session: Any, inputs: dict[str, NDArray[Any]], outputs: dict[str, NDArray[Any]]
) -> Callable[[], None]:
    binding = session.io_binding()
    binding.arrays = (inputs, outputs)  # It uses their memory but does not keep them alive.
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
    for name, array in outputs.items():
        binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(array))
    return functools.partial(session.run_with_iobinding, binding)


class OnnxSession:
    def __init__(self, session: Any, borrowed: list[Any]) -> None:
        self._borrowed = borrowed  # The session reads their memory but does not keep them alive.
        self.inputs = [_port(argument) for argument in session.get_inputs()]
        self.inputs += [_port(argument, True) for argument in session.get_overridable_initializers()]
        self.outputs = [_port(argument) for argument in session.get_outputs()]
        if any(port.dtype == "bfloat16" for port in self.inputs + self.outputs):
            raise ModelError(
                'onnxruntime cannot take or return bfloat16. Use backend = "numpy" for this model.'
            )
        self._session = session
        if session.get_providers() == ["CPUExecutionProvider"]:
            # On another device, binding would copy the inputs just once. As a bound method this would make a
            # cycle, and a replaced model's memory would wait for the garbage collector.
            self.bind = functools.partial(_bind, session)

    def run(self, outputs: list[str], inputs: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        results: list[NDArray[Any]] = self._session.run(outputs, inputs)
        return results


class OnnxBackend:
    def __init__(self, threads: int, device: str) -> None:
        self._threads = threads
        self._providers: list[Any] = ["CPUExecutionProvider"]
        kind, _, index = device.partition(":")
        has_cuda = "CUDAExecutionProvider" in ort.get_available_providers()
        if kind in ("cuda", "auto") and has_cuda:
            self._providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(index or 0)}))
        elif kind not in ("cpu", "auto"):
            raise ConfigError(
                f'The device is "{device}", which this build of onnxruntime lacks. '
                'Use "cpu". For CUDA, uninstall onnxruntime and then install onnxruntime-gpu.'
            )
        self._insists = kind == "cuda"

    def _lack_cuda(self) -> None:
        """onnxruntime-gpu goes on with the CPU when it does not find CUDA's libraries."""
        text = "onnxruntime-gpu cannot load CUDA or cuDNN. Install the versions that it was built for"
        if self._insists:
            raise ConfigError(f'{text}, or use the device "cpu".')
        self._providers = self._providers[1:]
        logging.getLogger("relayrl").warning("%s. Until then, models run on the CPU.", text)

    def open(
        self, data: bytes, metadata: Metadata | None, weights: Mapping[str, NDArray[Any]]
    ) -> OnnxSession:
        if metadata is not None and metadata.model_type != "onnx":
            raise ModelError('the backend "onnx" cannot run TorchScript. Use the backend "torch".')
        options = ort.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.intra_op_num_threads = self._threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # External data is looked for under this path, which can hold nothing.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        borrowed = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        if weights:
            # Both would keep copies of the weights, which then go stale.
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
            for name, value in zip(weights, borrowed, strict=True):
                options.add_initializer(name, value)
        try:
            # By default, onnxruntime answers a failure by printing it and trying again on the CPU.
            session = ort.InferenceSession(data, options, providers=self._providers, enable_fallback=False)
            if len(self._providers) > 1 and "CUDAExecutionProvider" not in session.get_providers():
                self._lack_cuda()
            return OnnxSession(session, borrowed)
        except (ModelError, ConfigError, MemoryError):
            raise
        except Exception as cause:  # onnxruntime's errors share no base class.
            raise ModelError(
                f"not a whole, valid ONNX model ({str(cause).strip():.400}). "
                "Restore the file, or export it again with its weights inside."
            ) from cause
