"""Reads what a pickle describes without unpickling it: nothing that it names is imported or called."""

import pickletools
from typing import Any

import attrs
import numpy as np

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@attrs.define(eq=False, repr=False)
class Described:
    """A class or function by its name, or what a call of one would have made."""

    name: str
    arguments: Any = ()
    state: Any = None
    items: dict[Any, Any] = attrs.field(factory=dict)

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]


def describe(data: bytes) -> Any:
    """Plain values come as themselves. Raises `ValueError` for what is no pickle."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        """The last `count` values, or those since the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        taken, stack[start:] = stack[start:], []
        return taken

    try:
        for operation, argument, _ in pickletools.genops(data):
            match name := operation.name:
                case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                    pass
                case "MARK":
                    marks.append(len(stack))
                case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case "POP" | "POP_MARK":
                    take(1 if name == "POP" else None)
                case "EMPTY_LIST" | "EMPTY_SET" | "EMPTY_DICT":
                    stack.append({} if name == "EMPTY_DICT" else [])
                case "TUPLE" | "FROZENSET" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(take(int(name[-1]) if name[-1].isdigit() else None)))
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    values = take(1 if name == "APPEND" else None)
                    if isinstance(stack[-1], list):
                        stack[-1] += values
                case "SETITEM" | "SETITEMS":
                    values = take(2 if name == "SETITEM" else None)
                    # Only text is taken as a key: a tuple of tuples may take for ever to hash.
                    pairs = {
                        k: v for k, v in zip(values[::2], values[1::2], strict=True) if isinstance(k, str)
                    }
                    (stack[-1].items if isinstance(stack[-1], Described) else stack[-1]).update(pairs)
                case "GLOBAL" | "STACK_GLOBAL":
                    stack.append(Described(".".join(argument.split() if argument else take(2))))
                case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                    called, arguments, *_ = take(3 if name == "NEWOBJ_EX" else 2)
                    stack.append(Described(called.name, arguments))
                case "BUILD":
                    stack[-1].state = take(1)[0]
                case _ if name in _CONSTANTS or not operation.stack_before:
                    stack.append(_CONSTANTS.get(name, argument))
                case _:
                    raise ValueError(f"it has the operation {name}")
        return stack[-1]
    except (IndexError, KeyError, AttributeError, TypeError) as cause:
        raise ValueError("its operations are out of order") from cause


def to_dtype(value: Described) -> np.dtype[Any]:
    dtype = np.dtype(str(value.arguments[0]) if value.last_name == "dtype" else value.last_name)
    if dtype.kind not in "biuf":
        raise ValueError(f"{dtype} is not a number")
    return dtype.newbyteorder(">") if value.state and value.state[1] == ">" else dtype


def to_arrays(value: Any) -> dict[str, np.ndarray[Any, Any]]:
    """Observations by a Dict's key, or under "". Empty if there are none, or they are not arrays."""
    parts = value.items if isinstance(value, Described) and value.items else value
    try:
        return {k: to_array(v) for k, v in (parts if isinstance(parts, dict) else {"": parts}).items()}
    except (ValueError, TypeError):
        return {}


def to_array(value: Any) -> np.ndarray[Any, Any]:
    """From a number, or any of NumPy's ways of pickling an array or a scalar."""
    order: Any
    match value:
        case Described(last_name="_reconstruct", state=(_, shape, dtype, fortran, data)):
            order = "F" if fortran else "C"
        case Described(last_name="_frombuffer", arguments=(data, dtype, shape, order, *axes)):
            if axes and axes[0] is not None:
                return np.frombuffer(data, to_dtype(dtype)).reshape(shape).transpose(axes[0])
        case Described(last_name="scalar", arguments=(dtype, data)):
            shape, order = (), "C"
        case int() | float():
            return np.array(value)
        case list() | tuple() if not any(isinstance(each, list | tuple) for each in value):
            return np.array([to_array(each) for each in value])
        case _:
            raise ValueError("an array is stored in an unknown way")
    return np.frombuffer(data, to_dtype(dtype)).reshape(shape, order=order)
