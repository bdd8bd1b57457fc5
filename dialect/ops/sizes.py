"""Sizes and positions as data, for models whose shapes vary."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from convoy.dialect.op import Op, define
from convoy.dialect.types import I64, Array, Shape, TensorType, Value


@define("convoy.size")
class Size(Op):
    """An int64 scalar that holds `value`, which may be a size that varies."""

    value: int

    def infer(self) -> TensorType:
        return TensorType((), I64)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return np.asarray(int(self.value), I64)


@define("convoy.iota")
class Iota(Op):
    """The int64 numbers 0, 1, 2 and so on, in row-major order."""

    shape: Shape

    def infer(self) -> TensorType:
        return TensorType.of(self.shape, I64)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return np.arange(self.infer().size, dtype=I64).reshape(self.shape)
