"""Constants: small ones inline, where FileCheck can see them, and large ones by name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from convoy.dialect.errors import require
from convoy.dialect.op import Op, define, producer
from convoy.dialect.side_tables import ACTIVE
from convoy.dialect.types import Array, TensorType, Value

MAX_INLINE_ELEMENTS = 64


@define("convoy.constant")
class Constant(Op):
    """A tensor known at compile time: an inline `value`, or the name of a `weight`."""

    value: Array | None = None
    weight: str | None = None

    @property
    def array(self) -> Array:
        if self.value is not None:
            return self.value
        weights = ACTIVE.get().weights
        require(self.weight in weights, f"the weight {self.weight!r} is not in the weights file")
        return weights[str(self.weight)]

    def infer(self) -> TensorType:
        require((self.value is None) != (self.weight is None), "needs either a value or a weight")
        return TensorType.of(self.array.shape, self.array.dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return self.array


def constant(data: ArrayLike, name: str = "") -> Value:
    """Build a constant. The array is not copied, so it must not change afterwards."""
    array = np.asarray(data)
    if 0 < array.size <= MAX_INLINE_ELEMENTS:
        return Constant(value=array, name=name).build()
    return Constant(weight=ACTIVE.get().add_weight(array, name), name=name).build()


def constant_value(value: Value | None) -> Array | None:
    """The contents of `value`, if a constant produces it."""
    op = None if value is None else producer(value, Constant)
    return op.array if op else None
