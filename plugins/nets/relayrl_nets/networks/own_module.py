"""The torch module that `algorithm.network.encoder` names, as a function of observations and weights."""

import contextlib
import copy
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor

from relayrl_core import ConfigError, Import, Layout
from relayrl_nets.arrays import Array, Floats
from relayrl_nets.networks.features import port_dtype
from relayrl_nets.networks.tracing import check_trace, trace
from relayrl_nets.weights.cudnn import without_cudnn

_TRACED_ROWS, _CHECKED_ROWS = 5, 7
_TORCHS_ATTRIBUTES = frozenset(vars(torch.nn.Module()))


class OwnModule:
    """It always runs in evaluation mode, so that learner and actors compute the same.

    Buffers and frozen parameters are weights too, without a gradient, so they are saved and exported.
    """

    def __init__(self, source: Import, kwargs: Mapping[str, Any], layout: Layout, rng: np.random.Generator):
        self._source, self._kwargs, self._layout = source, kwargs, layout
        self._example = example = _draw(layout, _TRACED_ROWS, rng)
        self._module = self._build(rng)
        self._tensors = _tensors(self._module)
        self._recurrent = [each for each in self._module.modules() if isinstance(each, torch.nn.RNNBase)]
        self._attributes_on = torch.device("cpu")
        weights = {key: torch.from_numpy(array) for key, array in _weights(self._module).items()}
        remedy = "Use operations that ONNX has, and let no Python code depend on a tensor's values or rows."
        with self._blamed("cannot be exported to ONNX", remedy), torch.random.fork_rng(devices=[]):
            self.size = int(self(example, weights).shape[1])
            self.graph = trace(self, example, weights)
            """Its inputs are the leaves, in order, then the weights."""
            moved = {
                key: weight + 0.02 * torch.from_numpy(rng.standard_normal(weight.shape, np.float32))
                for key, weight in weights.items()
                if self._tensors[key].requires_grad
            }
            for tried in (weights, weights | moved):
                check_trace(self.graph, self, _draw(layout, _CHECKED_ROWS, rng), tried)

    def __call__(self, leaves: Sequence[Tensor], weights: Mapping[str, Tensor]) -> Tensor:
        tensors = {}
        for key, own in self._tensors.items():
            weight = weights[key] if own.requires_grad else weights[key].detach()
            if not own.is_floating_point():
                weight = weight.round()
            tensors[key.removeprefix("module.")] = weight.to(own.dtype).reshape(own.shape)
        device = leaves[0].device
        with (
            # cuDNN has no backward pass for a recurrent layer in evaluation mode. In either mode it would move
            # the layer's weights out of the vector that the optimiser steps.
            without_cudnn if self._recurrent else contextlib.nullcontext(),
            contextlib.nullcontext() if device.type == "cpu" else self._running_on(device),
        ):
            result: Tensor = torch.func.functional_call(self._module, tensors, (self._nest(leaves),))
        return result

    @contextlib.contextmanager
    def _running_on(self, device: torch.device) -> Iterator[None]:
        """Puts on the device what is not a weight: plain attributes, and the tensors that `forward` makes."""
        if self._attributes_on != device:
            _move_attributes(self._module, device)
            self._attributes_on = device
        try:
            with device:
                yield
        except RuntimeError as cause:
            if "same device" not in str(cause):
                raise
            raise ConfigError(
                f'algorithm.network.encoder "{self._source}" uses a tensor that is not on run.device, in '
                f"{_line_of_forward(cause)}. Keep that tensor in the module, with register_buffer, and keep "
                "layers in attributes or in an nn.ModuleList."
            ) from cause
        finally:
            # A recurrent layer remembers the weights of its last call, and with them autograd's nodes, which are
            # tied to that call's stream and would spoil a capture. `cpu` makes it look its own up again.
            for layer in self._recurrent:
                layer.cpu()

    def initial(self, rng: np.random.Generator) -> dict[str, Floats]:
        return _weights(self._build(rng))

    def _nest(self, leaves: Sequence[Tensor]) -> Any:
        # Copies, since a module may change its input in place, and a rollout is used many times.
        return self._layout.nest(
            {p: leaf.clone() for p, leaf in zip(self._layout.leaves, leaves, strict=True)}
        )

    def _build(self, rng: np.random.Generator) -> torch.nn.Module:
        with torch.random.fork_rng(devices=[]):
            with self._blamed(
                "cannot be built", "It is called as Class(observation_space, **encoder_kwargs)."
            ):
                make = self._source.load()
                torch.default_generator.manual_seed(int(rng.integers(1 << 63)))
                module = make(copy.deepcopy(self._layout.space), **self._kwargs)
                if not isinstance(module, torch.nn.Module):
                    raise TypeError(f"it gives a {type(module).__name__}, not a torch.nn.Module")
            given = ", ".join(
                f"{self._layout.name(path)} {leaf.dtype} {list(leaf.shape)}"
                for path, leaf in zip(self._layout.leaves, self._example, strict=True)
            )
            with self._blamed("cannot be run", f"It was given {given}."), torch.no_grad():
                result = module.eval()(self._nest(self._example))  # This also makes lazy layers' weights.
                _check_result(result)
        return module

    @contextlib.contextmanager
    def _blamed(self, fault: str, remedy: str) -> Iterator[None]:
        label = f'algorithm.network.encoder "{self._source}"'
        try:
            yield
        except ConfigError as cause:
            raise ConfigError(f"algorithm.network.encoder: {cause}") from cause
        except Exception as cause:
            root = cause.__cause__ or cause  # The exporter wraps the reason in a page of advice.
            reason = str(root).strip().partition("\n")[0].rstrip(".")
            raise ConfigError(f"{label} {fault} ({type(root).__name__}: {reason:.400}). {remedy}") from cause


def _move_attributes(module: torch.nn.Module, device: torch.device) -> None:
    def moved(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach().to(device)
        if type(value) in (list, tuple):
            return type(value)(map(moved, value))
        return {key: moved(each) for key, each in value.items()} if type(value) is dict else value

    for part in module.modules():
        attributes = vars(part)
        attributes |= {name: moved(attributes[name]) for name in attributes.keys() - _TORCHS_ATTRIBUTES}


def _line_of_forward(error: Exception) -> str:
    """The innermost line that the error passed in a `forward` that is not torch's."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f for f in frames if f.name == "forward" and not Path(f.filename).is_relative_to(torch.__path__[0])
    ]
    return f"`{own[-1].line}` ({own[-1].filename}:{own[-1].lineno})" if own else "one of its layers"


def _check_result(result: object) -> None:
    if not isinstance(result, Tensor):
        raise TypeError(f"it returns a {type(result).__name__}, not a tensor")
    if result.dtype != torch.float32 or result.ndim != 2 or len(result) != _TRACED_ROWS or not result.numel():
        raise ValueError(
            f"it returns {result.dtype} {list(result.shape)}, not float32 [{_TRACED_ROWS}, width]"
        )


def _tensors(module: torch.nn.Module) -> dict[str, Tensor]:
    named = [*module.named_parameters(), *module.named_buffers()]
    return {f"module.{key}": tensor for key, tensor in named if tensor.numel()}


def _weights(module: torch.nn.Module) -> dict[str, Floats]:
    return {k: np.atleast_1d(t.detach().cpu().float().numpy()).copy() for k, t in _tensors(module).items()}


def _draw(layout: Layout, rows: int, rng: np.random.Generator) -> list[Tensor]:
    """Random observations within the space, and of modest size however wide its bounds."""
    leaves = []
    values: Array
    for leaf in layout.leaves.values():
        if (categories := leaf.categories()) is not None:
            values = categories[0] + rng.integers(categories[1], size=(rows, leaf.size))
        else:
            assert isinstance(leaf.space, gym.Box)
            low, high = (bound.astype(np.float64) for bound in (leaf.space.low, leaf.space.high))
            reach, centre = (3 if leaf.dtype.kind == "f" else 255), np.clip(0, low, high)
            bounds = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
            drawn = rng.uniform(*bounds, (rows, *leaf.shape))
            values = drawn if leaf.dtype.kind == "f" else np.rint(drawn)
        leaves.append(torch.from_numpy(values.reshape(rows, *leaf.shape).astype(port_dtype(leaf))))
    return leaves
