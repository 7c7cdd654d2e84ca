"""Narrow number formats for observations, [rows, features].

`pack` takes finite values, and returns arrays to be sent end to end, or None if the format cannot hold them.
Each format's bound on the error of a value x is given before the result is rounded to the array's own type.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]


class NumberFormat(Protocol):
    def size(self, rows: int, features: int, dtype: DType) -> int:
        """How many bytes `pack` returns."""

    def pack(self, values: Array) -> list[Array] | None: ...

    def unpack(self, data: memoryview, rows: int, features: int, dtype: DType) -> Array: ...


def _widened(values: Array) -> Array:
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


class Float16:
    """Within max(|x| / 2**11, 2**-25)."""

    def size(self, rows: int, features: int, dtype: DType) -> int:
        return 2 * rows * features

    def pack(self, values: Array) -> list[Array] | None:
        return [values.astype("<f2")] if np.abs(values).max() <= 65504 else None

    def unpack(self, data: memoryview, rows: int, features: int, dtype: DType) -> Array:
        return np.frombuffer(data, "<f2")


class BFloat16:
    """The upper half of a float32, rounded to even. Within max(|x| / 2**8, 2**-133)."""

    def size(self, rows: int, features: int, dtype: DType) -> int:
        return 2 * rows * features

    def pack(self, values: Array) -> list[Array] | None:
        if np.abs(values).max() > 2.0**128 - 2.0**120:
            return None
        bits = values.astype(np.float32, copy=False).view(np.uint32)
        return [((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2")]

    def unpack(self, data: memoryview, rows: int, features: int, dtype: DType) -> Array:
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)


class SymmetricInt8:
    """Each feature's largest magnitude, then 127ths of it. Within that magnitude / 254; zero is exact."""

    def size(self, rows: int, features: int, dtype: DType) -> int:
        return (dtype.itemsize + rows) * features

    def pack(self, values: Array) -> list[Array] | None:
        peak = np.abs(values).max(axis=0)
        shares = _widened(values) / np.where(peak > 0, peak, 1)
        shares *= 127
        return [peak, np.rint(shares, out=shares).astype(np.int8)]

    def unpack(self, data: memoryview, rows: int, features: int, dtype: DType) -> Array:
        peak = np.frombuffer(data, dtype, features)
        codes = np.frombuffer(data, np.int8, offset=peak.nbytes).reshape(rows, features)
        values: Array = np.divide(codes, 127, dtype=_widened(peak).dtype)
        values *= peak
        return values


class AsymmetricInt8:
    """Each feature's least and greatest value, then 255ths of the way between. Within their distance / 510."""

    def size(self, rows: int, features: int, dtype: DType) -> int:
        return (2 * dtype.itemsize + rows) * features

    def pack(self, values: Array) -> list[Array] | None:
        low, high = values.min(axis=0), values.max(axis=0)
        if not np.isfinite(span := _widened(high) - low).all():
            return None
        shares = _widened(values) - low
        shares /= np.where(span > 0, span, 1)
        shares *= 255
        return [low, high, np.rint(shares, out=shares).astype(np.uint8)]

    def unpack(self, data: memoryview, rows: int, features: int, dtype: DType) -> Array:
        ends = np.frombuffer(data, dtype, 2 * features)
        low, high = _widened(ends).reshape(2, features)
        codes = np.frombuffer(data, np.uint8, offset=ends.nbytes).reshape(rows, features)
        values: Array = np.divide(codes, 255, dtype=low.dtype)
        values *= high - low
        values += low
        # Rounding must not carry a value out of its space.
        return np.minimum(values, high, out=values)
