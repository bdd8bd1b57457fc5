"""What convolution and matmul share: sums of products, in floats or exactly in integers."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.ops.elementwise import Fusable
from convoy.dialect.schedule import UNSCHEDULED, Schedule
from convoy.dialect.types import (
    F32,
    F64,
    I8,
    I16,
    I32,
    U8,
    Array,
    DType,
    TensorType,
    Value,
    dtype_of,
    highest,
    lowest,
    type_of,
)

_NARROW = (I8, U8, I16)


@dataclass(frozen=True, eq=False)
class Linear(Fusable):
    """Sums `(input - zero_point) * weight` onto a `bias` with one element for each output channel.

    Integers of up to 16 bits sum exactly into int32. The weights have no zero point: subtract
    it first, into int16 if need be.
    """

    input: Value
    weight: Value
    bias: Value | None = None
    zero_point: int = field(default=0, kw_only=True)
    schedule: Schedule = field(default=UNSCHEDULED, kw_only=True)

    def sum_dtype(self, channels: int) -> DType:
        source, weight = dtype_of(self.input), dtype_of(self.weight)
        if source in _NARROW and weight in _NARROW:
            dtype = I32
            fits = lowest(source) <= self.zero_point <= highest(source)
            require(fits, f"the zero point {self.zero_point} does not fit {source}")
        else:
            dtype = source
            supported = source in (F32, F64) or (source.kind in "iu" and source.itemsize >= 4)
            require(source == weight and supported, f"cannot multiply {source} by {weight}")
            require(self.zero_point == 0, "only inputs of up to 16 bits have a zero point")
        if self.bias is not None:
            expected, found = TensorType((channels,), dtype), type_of(self.bias)
            require(found == expected, f"the bias must be a {expected}, not a {found}")
        return dtype


def widened(array: Array) -> Array:
    """The type to sum in. float64 is exact for narrow integers, and has BLAS behind it."""
    return array.astype(np.float64) if array.dtype.kind == "f" or array.dtype in _NARROW else array


def narrowed(total: Array, dtype: DType) -> Array:
    """Undo `widened`. Integer sums wrap, as they do in a register."""
    return (total if dtype.kind == "f" else total.astype(np.int64)).astype(dtype)
