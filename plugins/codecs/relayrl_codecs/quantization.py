"""The codec `quantize`: floating-point observations in fewer bits.

An array becomes a format's bytes and then that format's number, so a receiver reads any of them.
An array that the format would not shrink, or cannot hold, goes as it is, and is known by its length.
"""

import math
from typing import Literal

import attrs
import numpy as np

from relayrl_codecs.formats import (
    Array,
    AsymmetricInt8,
    BFloat16,
    DType,
    Float16,
    NumberFormat,
    SymmetricInt8,
)
from relayrl_core import Bytes, InputError, Offer, hookimpl, setting

FormatName = Literal["float16", "bfloat16", "int8_symmetric", "int8_asymmetric"]
# The numbers are part of the wire format.
_NUMBERS: dict[FormatName, int] = {"float16": 0, "bfloat16": 1, "int8_symmetric": 2, "int8_asymmetric": 3}
_FORMATS: dict[int, NumberFormat] = {0: Float16(), 1: BFloat16(), 2: SymmetricInt8(), 3: AsymmetricInt8()}


@attrs.frozen(kw_only=True)
class QuantizeConfig:
    format: FormatName = setting("float16", "How observations are sent. The two sides may differ.")


def _as_table(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape[:1]), math.prod(shape[1:])


class Quantize:
    stage: Literal["observations"] = "observations"

    def __init__(self, name: FormatName) -> None:
        self._number = _NUMBERS[name]

    def encode(self, array: Array) -> Bytes:
        chosen, table = _FORMATS[self._number], _as_table(array.shape)
        # A NaN or an infinity must arrive as one, for the learner to refuse it.
        if chosen.size(*table, array.dtype) + 1 < array.nbytes and np.isfinite(array).all():
            with np.errstate(over="ignore", under="ignore"):
                parts = chosen.pack(np.ascontiguousarray(array).reshape(table))
            if parts is not None:
                return b"".join([*(part.data for part in parts), bytes([self._number])])
        return array.tobytes()

    def decode(self, data: Bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
        view, table = memoryview(data), _as_table(shape)
        if len(view) == math.prod(table) * dtype.itemsize:
            return np.frombuffer(view, dtype).reshape(shape)
        chosen = _FORMATS.get(view[-1]) if view else None
        if chosen is None or len(view) != chosen.size(*table, dtype) + 1 or 0 in table:
            raise InputError("quantised observations are damaged: their format or length is wrong.")
        with np.errstate(all="ignore"):
            return chosen.unpack(view[:-1], *table, dtype).astype(dtype, copy=False).reshape(shape)


@hookimpl
def relayrl_codecs() -> list[Offer]:
    return [Offer("quantize", QuantizeConfig, lambda config, _: Quantize(config.format))]
