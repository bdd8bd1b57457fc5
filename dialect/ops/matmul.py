"""Matrix multiplication."""

from __future__ import annotations

from collections.abc import Mapping

from convoy.dialect.errors import require
from convoy.dialect.op import define
from convoy.dialect.ops.elementwise import broadcast_shape
from convoy.dialect.ops.linear import Linear, narrowed, widened
from convoy.dialect.types import Array, TensorType, Value, shape_of


@define("convoy.matmul")
class MatMul(Linear):
    """`input [..., M, K]` times `weight`, which is `[K, N]` or a batch of the input's rank."""

    def infer_sum(self) -> TensorType:
        left, right = shape_of(self.input), shape_of(self.weight)
        require(
            len(left) >= 2 and len(right) in (2, len(left)) and left[-1] == right[-2],
            f"cannot multiply shapes {left} and {right}",
        )
        batch = broadcast_shape([left[:-2], right[:-2]]) if len(right) > 2 else left[:-2]
        return TensorType.of((*batch, left[-2], right[-1]), self.sum_dtype(right[-1]))

    def evaluate_sum(self, arrays: Mapping[Value, Array]) -> Array:
        total = (widened(arrays[self.input]) - self.zero_point) @ widened(arrays[self.weight])
        if self.bias is not None:
            total = total + arrays[self.bias]
        return narrowed(total, self.infer_sum().dtype)
