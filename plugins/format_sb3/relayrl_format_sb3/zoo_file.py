"""Reads RL Zoo's YAML, and the Python expressions in it, without running any."""

import ast
import operator
from pathlib import Path
from typing import Any

import yaml

from relayrl_core import InputError

_MOST_BYTES, _MOST_VALUES = 1 << 20, 10_000
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class Code(str):
    """An expression that is not plain data, as its text: `nn.ReLU`."""


def read_entries(path: Path) -> dict[str, dict[str, Any]]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(
                f"{path}: it is larger than 1 MiB, which is the limit. Keep only the entry that you want."
            )
        entries = yaml.safe_load(path.read_bytes())
    except OSError as cause:
        raise InputError(f"{path}: cannot be read ({cause.strerror}).") from cause
    except (yaml.YAMLError, ValueError, RecursionError) as cause:
        raise InputError(
            f"{path}: it is not plain YAML ({' '.join(str(cause).split()):.300}). Mend it."
        ) from cause
    found = (
        {str(k): v for k, v in entries.items() if isinstance(v, dict)} if isinstance(entries, dict) else {}
    )
    if not found:
        raise InputError(
            f"{path}: it has no entry of RL Zoo's, which is an environment's id with settings under it."
        )
    return found


def check_size(entry: Any, path: Path) -> None:
    """Anchors can make a small file stand for a vast one."""
    waiting = [entry]
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        value = waiting.pop()
        waiting += (
            value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        )
    raise InputError(f"{path}: the entry has more than {_MOST_VALUES:,} values, which is the limit.")


def literal(value: Any) -> Any:
    """What RL Zoo would make of a value with `eval`, as far as that is data."""
    if not isinstance(value, str):
        return value
    try:
        return _read(ast.parse(value.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError):
        return Code(value)


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Constant():
            return node.value
        case ast.List() | ast.Tuple():
            return [_read(each) for each in node.elts]
        case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
            return {_read(key): _read(each) for key, each in zip(node.keys, node.values, strict=True) if key}
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(each.arg for each in node.keywords):
            return {each.arg: _read(each.value) for each in node.keywords}
        case ast.UnaryOp(op=ast.USub()):
            return -_read(node.operand)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            left, right = _read(node.left), _read(node.right)
            if all(isinstance(each, int | float) for each in (left, right)):
                return _ARITHMETIC[type(node.op)](left, right)
            if isinstance(node.op, ast.Mult) and isinstance(left, list) and len(left) * right <= 64:
                return (
                    left * right if all(isinstance(each, int) for each in left) else Code(ast.unparse(node))
                )
    return Code(ast.unparse(node))
