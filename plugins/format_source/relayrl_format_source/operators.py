"""Each ONNX operator that a source file can hold, in terms of the kernels.

A function takes the builder and the node's inputs, and then the node's attributes by their ONNX names.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from relayrl_core import Array
from relayrl_format_source.builder import Builder, Computed, Value, is_whole, rearranged

_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "equal": np.equal,
}


class UnsupportedError(Exception):
    """The operator is known, but not in this form. The text goes on from "the operator NAME"."""


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


def _constant(value: Value, role: str) -> Array:
    if isinstance(value, Computed):
        raise UnsupportedError(f"with {role} that the observation decides")
    return value


def _number(value: float) -> Array:
    return np.array(value, np.float32)


def _unary(kernel: str, builder: Builder, x: Value) -> Value:
    return builder.compute(kernel, x.shape, kernel == "round", x=builder.contiguous(x), count=x.size)


def _binary(kernel: str, builder: Builder, x: Value, y: Value) -> Value:
    whole = is_whole(x) and is_whole(y)
    _require(not (whole and kernel == "div"), "on integers")
    if not isinstance(x, Computed) and not isinstance(y, Computed):
        return np.asarray(_ON_CONSTANTS[kernel](x, y))
    if x.size < y.size and kernel in ("add", "mul", "equal"):
        x, y = y, x  # Only `y` can repeat one number without a copy.
    shape = np.broadcast_shapes(x.shape, y.shape)
    left = builder.contiguous(builder.broadcast(x, shape))
    right, stride = builder.strided(builder.broadcast(y, shape))
    return builder.compute(
        kernel, shape, whole or kernel == "equal", x=left, y=right, stride=stride, count=math.prod(shape)
    )


_add, _sub, _mul, _div, _min, _max, _equal = (functools.partial(_binary, name) for name in _ON_CONSTANTS)


def _clip(builder: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else _max(builder, x, low)
    return x if high is None else _min(builder, x, high)


def _relu(builder: Builder, x: Value) -> Value:
    return _max(builder, x, _number(0))


def _leaky_relu(builder: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return _add(builder, _relu(builder, x), _mul(builder, _min(builder, x, _number(0)), _number(alpha)))


def _elu(builder: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    below = _sub(builder, _unary("exp", builder, _min(builder, x, _number(0))), _number(1))
    return _add(builder, _relu(builder, x), below if alpha == 1 else _mul(builder, below, _number(alpha)))


def _sigmoid(builder: Builder, x: Value) -> Value:
    half = _number(0.5)
    return _add(builder, _mul(builder, _unary("tanh", builder, _mul(builder, x, half)), half), half)


def _where(builder: Builder, flags: Value, x: Value, y: Value) -> Value:
    shape = np.broadcast_shapes(flags.shape, x.shape, y.shape)
    chooser, chosen = (builder.contiguous(builder.broadcast(each, shape)) for each in (flags, x))
    other, stride = builder.strided(builder.broadcast(y, shape))
    arguments = {"flags": chooser, "x": chosen, "y": other, "stride": stride, "count": math.prod(shape)}
    return builder.compute("select", shape, is_whole(x) and is_whole(y), **arguments)


def _cast(builder: Builder, x: Value, *, to: int, saturate: int = 1) -> Value:
    """Every number is a float32 here, so most casts change nothing."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if not isinstance(x, Computed):
        return x.astype(dtype)
    if dtype.kind == "b":
        return _equal(builder, _equal(builder, x, _number(0)), _number(0))
    _require(dtype.kind == "f" or x.whole, "from fractions to integers")
    return Computed(x.addresses, dtype.kind != "f")


def _argmax(
    builder: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    _require(x.shape[axis] == x.size and not select_last_index, "other than for the first best of one row")
    shape = (1,) * (len(x.shape) - (not keepdims))
    return builder.compute("argmax", shape, True, x=builder.contiguous(x), count=x.size)


def _dense(builder: Builder, x: Value, matrix: Array, bias: Array) -> Value:
    """`matrix` is [inputs, outputs]."""
    _require(matrix.ndim == 2 and bias.size <= matrix.shape[-1], "with a matrix or a bias for each row")
    inputs, outputs = matrix.shape
    arguments = {
        "weights": builder.contiguous(matrix),
        "bias": builder.contiguous(np.broadcast_to(bias, (1, outputs))),
    }
    result = builder.by_rows("dense", x, inputs, outputs, **arguments, inputs=inputs, outputs=outputs)
    return rearranged(result, lambda array: array.reshape(*x.shape[:-1], outputs))


def _matmul(builder: Builder, x: Value, matrix: Value) -> Value:
    return _dense(builder, x, _constant(matrix, "weights"), _number(0))


def _gemm(
    builder: Builder,
    x: Value,
    matrix: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    _require(not transA, "with transA")
    weights, shift = _constant(matrix, "weights"), _number(0) if bias is None else _constant(bias, "a bias")
    return _dense(builder, x, alpha * (weights.T if transB else weights), beta * shift)


def _conv(
    builder: Builder,
    x: Value,
    kernels: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    auto_pad: bytes = b"NOTSET",
    kernel_shape: Sequence[int] = (),
) -> Value:
    _require(len(x.shape) == 4 and x.shape[0] == 1, "on anything but one image")
    _require(
        group == 1 and set(dilations) == {1} and auto_pad == b"NOTSET", "with groups, dilation or auto_pad"
    )
    is_square = all(len(set(each)) == 1 for each in (kernels.shape[2:], strides, pads))
    _require(is_square, "with a kernel, a stride or padding that differs by side")
    (_, channels, height, width), (filters, _, side, _) = x.shape, kernels.shape
    shape = (1, filters, *((n + 2 * pads[0] - side) // strides[0] + 1 for n in (height, width)))
    arguments = {
        "x": builder.contiguous(x),
        "weights": builder.contiguous(kernels),
        "bias": builder.contiguous(np.zeros(filters) if bias is None else bias),
    }
    image = {"channels": channels, "height": height, "width": width}
    window = {"filters": filters, "side": side, "stride": strides[0], "padding": pads[0]}
    return builder.compute("conv", shape, False, **arguments, **image, **window)


def _layer_norm(
    builder: Builder,
    x: Value,
    gain: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    count, floor = math.prod(x.shape[axis:]), builder.contiguous(_number(epsilon))
    standard = builder.by_rows("normalize", x, count, count, epsilon=floor, count=count)
    scaled = _mul(builder, rearranged(standard, lambda array: array.reshape(x.shape)), gain)
    return scaled if shift is None else _add(builder, scaled, shift)


def _batch_norm(
    builder: Builder,
    x: Value,
    *statistics: Value,
    epsilon: float = 1e-5,
    momentum: float = 0,
    training_mode: int = 0,
) -> Value:
    _require(not training_mode, "in training mode")
    by_channel = (-1, *(1,) * (len(x.shape) - 2))
    gain, shift, mean, variance = (_constant(each, "statistics").reshape(by_channel) for each in statistics)
    return _add(builder, _mul(builder, _sub(builder, x, mean), gain / np.sqrt(variance + epsilon)), shift)


def _reshape(builder: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sides = [n or x.shape[axis] for axis, n in enumerate(_constant(shape, "a shape").tolist())]
    return rearranged(x, lambda array: array.reshape(sides))


def _flatten(builder: Builder, x: Value, *, axis: int = 1) -> Value:
    return rearranged(x, lambda array: array.reshape(math.prod(x.shape[:axis]), -1))


def _squeeze(builder: Builder, x: Value, axes: Value | None = None) -> Value:
    return rearranged(
        x, lambda array: array.squeeze(None if axes is None else tuple(_constant(axes, "axes")))
    )


def _unsqueeze(builder: Builder, x: Value, axes: Value) -> Value:
    return rearranged(x, lambda array: np.expand_dims(array, tuple(_constant(axes, "axes"))))


def _transpose(builder: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return rearranged(x, lambda array: array.transpose(perm))


def _expand(builder: Builder, x: Value, shape: Value) -> Value:
    sides = np.broadcast_shapes(x.shape, tuple(_constant(shape, "a shape")))
    return rearranged(x, lambda array: np.broadcast_to(array, sides))


def _gather(builder: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return rearranged(x, lambda array: np.asarray(array.take(_constant(indices, "indices"), axis)))


def _slice(
    builder: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    along = np.arange(starts.size) if axes is None else axes
    bounds = (along, starts, ends, np.ones(starts.size, int) if steps is None else steps)
    cuts = [slice(None)] * len(x.shape)
    for axis, *cut in zip(*(_constant(each, "bounds").tolist() for each in bounds), strict=True):
        cuts[axis] = slice(*cut)
    return rearranged(x, lambda array: array[tuple(cuts)])


def _concat(builder: Builder, *parts: Value, axis: int) -> Value:
    constants = [part for part in parts if not isinstance(part, Computed)]
    return np.concatenate(constants, axis) if len(constants) == len(parts) else builder.join(parts, axis)


def _shape(builder: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


def _given(builder: Builder, *, value: onnx.TensorProto) -> Value:
    return onnx.numpy_helper.to_array(value)


OPERATORS: dict[str, Callable[..., Value]] = {
    "Add": _add,
    "And": _mul,
    "ArgMax": _argmax,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Constant": _given,
    "Conv": _conv,
    "Div": _div,
    "Elu": _elu,
    "Equal": _equal,
    "Erf": functools.partial(_unary, "erf"),
    "Exp": functools.partial(_unary, "exp"),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gemm": _gemm,
    "Identity": lambda builder, x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": _leaky_relu,
    "MatMul": _matmul,
    "Max": _max,
    "Min": _min,
    "Mul": _mul,
    "Relu": _relu,
    "Reshape": _reshape,
    "Round": functools.partial(_unary, "round"),
    "Shape": _shape,
    "Sigmoid": _sigmoid,
    "Slice": _slice,
    "Sqrt": functools.partial(_unary, "sqrt"),
    "Squeeze": _squeeze,
    "Sub": _sub,
    "Tanh": functools.partial(_unary, "tanh"),
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
    "Where": _where,
}
