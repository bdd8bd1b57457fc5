"""Reductions. They keep the reduced axes, with extent 1."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from convoy.dialect.errors import require
from convoy.dialect.op import Op, define
from convoy.dialect.ops.elementwise import Fusable
from convoy.dialect.ops.movement import require_axis
from convoy.dialect.types import (
    BOOL,
    F16,
    F32,
    I64,
    Array,
    TensorType,
    Value,
    highest,
    lowest,
    type_of,
    with_extent,
)

KINDS = ("sum", "mean", "prod", "max", "min")


@define("convoy.reduce")
class Reduce(Fusable):
    """The `sum`, `mean`, `prod`, `max` or `min` over `axes`. A mean of integers is float32."""

    input: Value
    kind: str
    axes: tuple[int, ...]

    def infer_sum(self) -> TensorType:
        source = type_of(self.input)
        require(self.kind in KINDS, f"{self.kind!r} is not one of {', '.join(KINDS)}")
        require(len(set(self.axes)) == len(self.axes), f"axes {self.axes} name an axis twice")
        for axis in self.axes:
            require_axis(axis, source.rank)
        supported = source.dtype != F16 and (source.dtype != BOOL or self.kind in ("max", "min"))
        require(supported, f"cannot take the {self.kind} of {source.dtype}")
        shape = (1 if axis in self.axes else extent for axis, extent in enumerate(source.shape))
        to_float = self.kind == "mean" and source.dtype.kind != "f"
        return TensorType.of(shape, F32 if to_float else source.dtype)

    def evaluate_sum(self, arrays: Mapping[Value, Array]) -> Array:
        source = arrays[self.input]
        if source.dtype.kind == "f" or self.kind == "mean":
            source = source.astype(np.float64)
        combine, identity = {
            "max": (np.maximum, lowest(source.dtype)),
            "min": (np.minimum, highest(source.dtype)),
            "prod": (np.multiply, 1),
        }.get(self.kind, (np.add, 0))
        total = combine.reduce(source, self.axes, keepdims=True, initial=identity)
        count = math.prod(source.shape[axis] for axis in self.axes)
        return np.asarray(total / count if self.kind == "mean" else total)


@define("convoy.arg_reduce")
class ArgReduce(Op):
    """Where along `axis` the `max` or `min` is: the first such place, or the `last`."""

    input: Value
    kind: str
    axis: int
    last: bool = False

    def infer(self) -> TensorType:
        source = type_of(self.input)
        require(self.kind in ("max", "min"), f"{self.kind!r} is not max or min")
        require_axis(self.axis, source.rank)
        require(source.shape[self.axis], f"axis {self.axis} is empty")
        require(source.dtype not in (BOOL, F16), f"cannot order {source.dtype}")
        return TensorType.of(with_extent(source.shape, self.axis, 1), I64)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        source = np.flip(arrays[self.input], self.axis) if self.last else arrays[self.input]
        find = source.argmax if self.kind == "max" else source.argmin
        found = find(self.axis, keepdims=True)
        return np.asarray(source.shape[self.axis] - 1 - found if self.last else found, I64)
