"""Gives another tool's recurrent graph one input `carry` and one output `next_carry`, as RelayRL's graphs have."""

import math
import re
from collections.abc import Sequence

import attrs
import numpy as np

from relayrl_core import Array, ModelError, Port, Session

CARRY, NEXT_CARRY = "carry", "next_carry"
_STATE = re.compile(
    r"(?i)recurrent|memory|(lstm|rnn|gru)?_?(h|c|hx|cx|hidden|cell|(?<=.)state)(_?states?)?\d*"
)
_AFFIXES = re.compile(
    r"(?i)^(next|new|prev|initial|in|out|input|output)_|(_(ins?|outs?|next|new|prev|n|0|1)|(?<=^[hc])[01n])(?=$|_)"
)


def _stem(port: Port) -> str:
    return _AFFIXES.sub("", port.name).lower()


def _one(port: Port) -> tuple[int, ...]:
    return tuple(n or 1 for n in port.shape or ())


def _find_pairs(session: Session) -> list[tuple[Port, Port]]:
    """Each input of state, with the output that is its next value: by name, or else by shape and order."""
    required = [port for port in session.inputs if not port.optional]
    free, pairs = list(session.outputs), []
    for port in required if len(required) > 1 else ():
        if len(port.shape or ()) < 2 or "mask" in port.name:
            continue
        fitting = [each for each in free if each.shape is None or _one(each) == _one(port)]
        named = [each for each in free if _stem(each) == _stem(port)]
        is_state = bool(_STATE.fullmatch(_stem(port)))
        shaped = [each for each in fitting if each is not session.outputs[0]]
        if found := named or (
            shaped if is_state or (len(_one(port)) == 3 and port is not required[0]) else []
        ):
            free.remove(found[0])
            pairs.append((port, found[0]))
        elif is_state and len(_one(port)) == 3:
            raise ModelError(
                f'the input "{port.name}" is a recurrent state, and no output gives its next value. Export that too.'
            )
    return pairs


def _by_rows(port: Port) -> Port:
    """The port with a free batch axis, and without any time axis of length 1."""
    if port.shape is None or len(port.shape) < 2:
        return port
    timed = len(port.shape) == 3 and port.shape[1] in (1, None)
    return attrs.evolve(port, shape=(None, *port.shape[1 + timed :]))


class _Carrying:
    """Wraps a session, and runs it one row at a time, since exporters put the batch on any axis of a state."""

    def __init__(self, session: Session, pairs: list[tuple[Port, Port]]) -> None:
        self._session, self._pairs = session, pairs
        states, nexts = zip(*pairs, strict=True)
        self._shapes = {port.name: _one(port) for port in session.inputs}
        self._edges = np.cumsum([math.prod(_one(port)) for port in states])
        carry = Port(CARRY, "float32", (None, int(self._edges[-1])))
        self.inputs = [*(_by_rows(port) for port in session.inputs if port not in states), carry]
        self.outputs = [
            *(_by_rows(p) for p in session.outputs if p not in nexts),
            attrs.evolve(carry, name=NEXT_CARRY),
        ]
        self._ranks = {port.name: len(port.shape) for port in self.outputs if port.shape}

    def run(self, outputs: list[str], inputs: dict[str, Array]) -> Sequence[Array]:
        own = [name for name in outputs if name != NEXT_CARRY]
        rows: dict[str, list[Array]] = {name: [] for name in (*own, NEXT_CARRY)}
        for row, carry in enumerate(inputs[CARRY]):
            fed = {
                name: a[row].reshape(self._shapes[name] or (1, *a.shape[1:]))
                for name, a in inputs.items()
                if name != CARRY
            }
            for (port, _), part in zip(self._pairs, np.split(carry, self._edges[:-1]), strict=True):
                fed[port.name] = part.reshape(_one(port)).astype(port.array_dtype)
            results = self._session.run([*own, *(port.name for _, port in self._pairs)], fed)
            for name, result in zip(own, results, strict=False):
                rows[name].append(result.reshape(result.shape[result.ndim + 1 - self._ranks.get(name, 2) :]))
            rows[NEXT_CARRY].append(
                np.concatenate([each.ravel() for each in results[len(own) :]], dtype=np.float32)
            )
        return [np.stack(rows[name]) for name in outputs]


def with_carry(session: Session) -> Session:
    """Adapts a session whose recurrent state has other names than `carry`. Any other is returned as it is."""
    pairs = [] if getattr(session, "is_adapted", False) else _find_pairs(session)
    if not pairs or [(a.name, b.name) for a, b in pairs] == [(CARRY, NEXT_CARRY)]:
        return session
    return _Carrying(session, pairs)
