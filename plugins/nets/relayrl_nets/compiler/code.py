"""Writes one function in LLVM's text form. Arithmetic on a `Value` in Python appends the instruction for it."""

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

INTEGER, POINTER = "i64", "ptr"
# Without these, LLVM splits a vector of 16 floats in two even where a register could hold it.
_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'


def floats(width: int) -> str:
    """The type of a vector. LLVM spreads it over as many registers as the CPU needs."""
    return f"<{width} x float>"


def _operator(on_floats: str, on_integers: str, flip: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        instruction, other = on_floats if "float" in self.type else on_integers, self.like(other)
        left, right = (other, self) if flip else (self, other)
        kind = self.of("i1") if "cmp" in instruction else self.type
        return self.code.emit(kind, f"{instruction} {left}, {right.name}")

    return method


class Value:
    """A number, a vector of them or a pointer. As text it is its type and its name, as instructions take it."""

    def __init__(self, code: "Code", type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", flip=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", flip=True)
    __lshift__, __rshift__, __and__ = _operator("", "shl"), _operator("", "ashr"), _operator("", "and")
    __lt__, __le__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ole", "icmp sle")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt"), _operator("fcmp oge", "icmp sge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")

    @property
    def width(self) -> int:
        return int(self.type[1:].split()[0])

    def of(self, element: str) -> str:
        """The type with as many elements of another kind."""
        return f"<{self.width} x {element}>" if self.type.startswith("<") else element

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def cast(self, instruction: str, element: str) -> "Value":
        return self.code.emit(self.of(element), f"{instruction} {self} to {self.of(element)}")

    def choose(self, yes: "Value | float", no: "Value | float") -> "Value":
        """Of a flag: `yes` where it is true. Two numbers are taken for floats."""
        like = next((v for v in (yes, no) if isinstance(v, Value)), Value(self.code, self.of("float"), ""))
        return self.code.emit(like.type, f"select {self}, {like.like(yes)}, {like.like(no)}")

    def at_most(self, limit: "Value | float") -> "Value":
        """A NaN stays, as it does in `at_least`."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: "Value | float") -> "Value":
        return (self < limit).choose(limit, self)

    def apply(self, intrinsic: str, *others: "Value | float") -> "Value":
        """One of LLVM's functions from vectors to a vector."""
        return self.code.call(self.type, f"llvm.{intrinsic}.v{self.width}f32", self, *map(self.like, others))

    def shuffle(self, other: "Value", lanes: Sequence[int]) -> "Value":
        """Picks lanes from the two vectors laid end to end."""
        picked = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.emit(floats(len(lanes)), f"shufflevector {self}, {other}, {picked}")

    def at(self, index: "Value | int", element: str = "float") -> "Value":
        """Of a pointer: the one so many elements further on."""
        if index == 0:
            return self
        offset = index.name if isinstance(index, Value) else index
        return self.code.emit(POINTER, f"getelementptr {element}, {self}, i64 {offset}")

    def load(self, type: str) -> "Value":
        return self.code.emit(type, f"load {type}, {self}, align 4")

    def broadcast(self, width: int) -> "Value":
        """Of a pointer: the float there, in every lane."""
        one = self.load(floats(1))
        return one if width == 1 else one.shuffle(one, [0] * width)

    def store(self, value: "Value") -> None:
        self.code.lines.append(f"store {value}, {self}, align 4")


class Variable:
    """A value that changes in a loop."""

    def __init__(self, first: Value) -> None:
        code, self._type = first.code, first.type
        self._slot = Value(code, POINTER, code.new_name())
        code.prologue.append(f"{self._slot.name} = alloca {first.type}")
        self.set(first)

    def get(self) -> Value:
        return self._slot.load(self._type)

    def set(self, value: Value) -> None:
        self._slot.store(value)


class Code:
    """A function that takes `parameters` of the given types, and returns nothing."""

    def __init__(self, *types: str) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._declared: set[str] = set()
        self._names = 0
        self.parameters = [Value(self, type, self.new_name()) for type in types]

    def text(self) -> str:
        start = f"define void @function({', '.join(map(str, self.parameters))}) {_ATTRIBUTES} {{"
        body = "\n".join([start, *self.prologue, *self.lines, "ret void", "}"])
        return "\n".join(sorted(self._declared)) + "\n\n" + body

    def new_name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def emit(self, type: str, instruction: str) -> Value:
        value = Value(self, type, self.new_name())
        self.lines.append(instruction if type == "void" else f"{value.name} = {instruction}")
        return value

    def call(self, type: str, function: str | Value, *arguments: Value) -> Value:
        """Calls a pointer, or by its name a function that LLVM provides."""
        if isinstance(function, str):
            self._declared.add(f"declare {type} @{function}({', '.join(each.type for each in arguments)})")
        callee = f"@{function}" if isinstance(function, str) else function.name
        return self.emit(type, f"call {type} {callee}({', '.join(map(str, arguments))})")

    def constant(self, type: str, number: float) -> Value:
        # LLVM spells a float as the bits of the equal double.
        text = f"0x{struct.pack('>d', np.float32(number)).hex()}" if "float" in type else str(number)
        element = type.rstrip(">").split()[-1]
        return Value(self, type, f"splat ({element} {text})" if type.startswith("<") else text)

    def integer(self, number: "Value | int") -> Value:
        return number if isinstance(number, Value) else self.constant(INTEGER, number)

    @contextlib.contextmanager
    def when(self, flag: Value) -> Iterator[None]:
        then, after = self.new_name(), self.new_name()
        self.lines += [f"br {flag}, label {then}, label {after}", f"{then[1:]}:"]
        yield
        self.lines += [f"br label {after}", f"{after[1:]}:"]

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        body, after = self.new_name(), self.new_name()
        self.lines += [f"br {condition()}, label {body}, label {after}", f"{body[1:]}:"]
        yield
        self.lines += [f"br {condition()}, label {body}, label {after}", f"{after[1:]}:"]

    @contextlib.contextmanager
    def loop(self, start: "Value | int", stop: "Value | int", step: int = 1) -> Iterator["Value | int"]:
        """As `for index in range(start, stop, step)`."""
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) == 1:
            yield start
            return
        counter = Variable(self.integer(start))
        with self.as_long_as(lambda: counter.get() < stop):
            yield (index := counter.get())
            counter.set(index + step)
