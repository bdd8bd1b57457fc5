"""Elementwise computation, alone or as another op's epilogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from convoy.dialect import primitives
from convoy.dialect.errors import require
from convoy.dialect.expr import IDENTITY, Expr
from convoy.dialect.op import Op, define
from convoy.dialect.ops.movement import Reshape
from convoy.dialect.types import Array, Shape, TensorType, Value, shape_of, type_of


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    listed = " and ".join(map(str, shapes))
    require(len({len(shape) for shape in shapes}) == 1, f"shapes {listed} differ in rank")
    extents = [set(column) - {1} for column in zip(*shapes, strict=True)]
    require(all(len(each) <= 1 for each in extents), f"shapes {listed} do not broadcast")
    return tuple(next(iter(each), 1) for each in extents)


@define("convoy.elementwise")
class Elementwise(Op):
    """Applies `expr` to each element. The inputs have one rank, and extents of 1 broadcast."""

    inputs: tuple[Value, ...]
    expr: Expr

    def infer(self) -> TensorType:
        require(self.inputs, "needs an input")
        types = [type_of(each) for each in self.inputs]
        dtype = primitives.result_dtype(self.expr, tuple(each.dtype for each in types))
        return TensorType.of(broadcast_shape([each.shape for each in types]), dtype)

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        return primitives.evaluate(self.expr, [arrays[each] for each in self.inputs])


def elementwise(expr: Expr | str, *inputs: Value, name: str = "") -> Value:
    """Build an elementwise op with numpy's broadcasting: missing leading axes are added."""
    rank = max(len(shape_of(each)) for each in inputs)

    def ranked(value: Value) -> Value:
        shape = shape_of(value)
        missing = rank - len(shape)
        return Reshape(value, (1,) * missing + shape, name=name).build() if missing else value

    parsed = Expr.parse(expr) if isinstance(expr, str) else expr
    return Elementwise(tuple(map(ranked, inputs)), parsed, name=name).build()


@dataclass(frozen=True, eq=False)
class Fusable(Op):
    """An op that can apply an `epilogue` to each sum while it is still in a register.

    There `x0` is the sum, and `x1`, `x2`, ... are the `extras`, which broadcast to the result.
    """

    extras: tuple[Value, ...] = field(default=(), kw_only=True)
    epilogue: Expr = field(default=IDENTITY, kw_only=True)

    def infer_sum(self) -> TensorType:
        """The type of the result before the epilogue."""
        raise NotImplementedError

    def evaluate_sum(self, arrays: Mapping[Value, Array]) -> Array:
        raise NotImplementedError

    def infer(self) -> TensorType:
        types = [self.infer_sum(), *map(type_of, self.extras)]
        shape = broadcast_shape([each.shape for each in types])
        require(shape == types[0].shape, f"the extras are larger than the result {types[0].shape}")
        dtypes = tuple(each.dtype for each in types)
        return TensorType.of(shape, primitives.result_dtype(self.epilogue, dtypes))

    def evaluate(self, arrays: Mapping[Value, Array]) -> Array:
        total = self.evaluate_sum(arrays).astype(self.infer_sum().dtype, copy=False)
        return primitives.evaluate(self.epilogue, [total, *(arrays[each] for each in self.extras)])
