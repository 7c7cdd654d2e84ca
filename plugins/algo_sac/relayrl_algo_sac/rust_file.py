"""Reads the Rust content extractor's SAC checkpoint, and its `.safetensors` twin."""

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np
import safetensors
from numpy.typing import NDArray

from relayrl_core import ModelError

_HEADER_LIMIT, _NAME_LIMIT, _RANK_LIMIT, _TENSOR_LIMIT = 10 << 20, 1024, 8, 4096
_PEEK = 1 << 16
_CONTAINER_MARK = re.compile(rb'(?s).{8}\s*\{[^\0]*?"(state_dim|num_actions|num_params)"\s*:')
_TWIN_MARK = re.compile(rb'(?s).{8}\s*\{[^\0]*?"(actor\.(fc1|action_logits)|critic\.q1_fc1)\.(weight|bias)"')


@attrs.frozen(eq=False)
class RustCheckpoint:
    """The sizes are the tensors', since the header's `state_dim` is not to be trusted."""

    header: Mapping[str, Any]
    """Empty for the twin."""
    tensors: Mapping[str, NDArray[np.float32]]
    inputs: int
    hidden: tuple[int, ...]
    choices: int
    parameters: int
    unknown: tuple[str, ...]
    """Tensors that are no part of the Rust agent."""


def is_checkpoint(path: Path) -> bool:
    """Looks only at the start, so that a damaged one is still told what is wrong with it."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_PEEK)
    except (OSError, ValueError):
        return False
    # Both begin with a length, and text has no zero bytes.
    binary = b"\0" in start or start[:8] == b"\xff" * 8
    return binary and bool(_CONTAINER_MARK.match(start) or _TWIN_MARK.match(start))


def read_checkpoint(path: Path) -> RustCheckpoint:
    """No length is believed beyond the size of the file."""
    try:
        with path.open("rb") as file:
            twin = _TWIN_MARK.match(file.read(_PEEK))
            file.seek(0)
            header, tensors = ({}, _read_twin(path)) if twin else _read_container(file)
        return _measure(header, tensors)
    except OSError as cause:
        raise ModelError(f"{path}: cannot be read ({cause.strerror or cause}). Check the path.") from cause
    except (ValueError, RecursionError, safetensors.SafetensorError) as cause:
        raise ModelError(
            f"{path}: this Rust SAC checkpoint is damaged: {cause}. Copy it again, or use its twin file."
        ) from cause


def _read_twin(path: Path) -> dict[str, NDArray[np.float32]]:
    with safetensors.safe_open(path, "numpy") as opened:
        names = opened.keys()
        for name in names:
            if (dtype := opened.get_slice(name).get_dtype()) != "F32":
                raise ValueError(f"{name} holds {dtype} values, not F32")
        return {name: opened.get_tensor(name) for name in names}


def _read_container(file: BinaryIO) -> tuple[dict[str, Any], dict[str, NDArray[np.float32]]]:
    size = os.fstat(file.fileno()).st_size

    def take(count: int, what: str) -> bytes:
        if count > (left := size - file.tell()):
            raise ValueError(f"it is cut short, as {what} needs {count:,} bytes and {left:,} are left")
        return file.read(count)

    def number(what: str, limit: int = 1 << 40) -> int:
        if (value := int.from_bytes(take(8, what), "little")) > limit:
            raise ValueError(f"{what} is {value:,}, over the limit of {limit:,}")
        return value

    text = take(number("the header's length", _HEADER_LIMIT), "the header")
    header = json.loads(
        text, parse_constant=str, parse_float=lambda t: float(t) if math.isfinite(float(t)) else t
    )
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    tensors = {}
    for _ in range(number("the tensor count", _TENSOR_LIMIT)):
        name = take(number("a name's length", _NAME_LIMIT), "a name").decode()
        shape = [number(f"an axis of {name}") for _ in range(number(f"the rank of {name}", _RANK_LIMIT))]
        if (count := number(f"the element count of {name}")) != math.prod(shape):
            raise ValueError(f"{name} has shape {shape} but claims {count:,} elements")
        if name in tensors:
            raise ValueError(f"it holds {name} twice")
        tensors[name] = np.frombuffer(take(4 * count, name), "<f4").reshape(shape)
    return header, tensors


def _measure(header: Mapping[str, Any], tensors: Mapping[str, NDArray[np.float32]]) -> RustCheckpoint:
    unknown = set(tensors)

    def check(name: str, *shape: int | None) -> tuple[int, ...]:
        """None stands for any size."""
        if name not in tensors:
            raise ValueError(f"it lacks the tensor {name}")
        unknown.discard(name)
        found = tensors[name].shape
        if len(found) != len(shape) or any(
            not n or m not in (n, None) for n, m in zip(found, shape, strict=True)
        ):
            wanted = ", ".join("N" if n is None else str(n) for n in shape)
            raise ValueError(f"{name} has shape {list(found)}, but needs [{wanted}]")
        if name.startswith("actor.") and not np.isfinite(tensors[name]).all():
            raise ValueError(f"{name} holds a NaN or an infinity")
        return found

    def linear(name: str, outputs: int | None, inputs: int | None) -> int:
        return check(f"{name}.bias", check(f"{name}.weight", outputs, inputs)[0])[0]

    def blocks(prefix: str, count: int, inputs: int) -> tuple[int, ...]:
        widths = [inputs]
        for index in range(1, count + 1):
            widths.append(linear(f"{prefix}fc{index}", None, widths[-1]))
            check(f"{prefix}ln{index}.weight", widths[-1])
            check(f"{prefix}ln{index}.bias", widths[-1])
        return tuple(widths[1:])

    inputs = check("actor.fc1.weight", None, None)[1]
    hidden = blocks("actor.", 3, inputs)
    choices = linear("actor.action_logits", None, hidden[-1])
    parameters = linear("actor.param_logstd", linear("actor.param_mean", None, hidden[-1]), hidden[-1])
    for prefix in ("critic.q1_", "critic.q2_"):
        linear(f"{prefix}output", 1, blocks(prefix, 2, inputs + choices + parameters)[-1])
    check("log_alpha", *([1] if "log_alpha" in tensors and tensors["log_alpha"].ndim else []))
    return RustCheckpoint(header, tensors, inputs, hidden, choices, parameters, tuple(sorted(unknown)))
