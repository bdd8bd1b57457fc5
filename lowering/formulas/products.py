"""Formulas that sum products: matmul and the convolutions."""

from __future__ import annotations

from collections.abc import Callable

from convoy.dialect import ops
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import Shape
from convoy.dialect.window import Window
from convoy.lowering.emit.index import Condition, Index, all_of
from convoy.lowering.emit.memory import broadcast_indices
from convoy.lowering.emit.value import Val, select
from convoy.lowering.formulas.formula import Coordinates, Formula, Operands, Reduction, Totals
from convoy.lowering.formulas.layouts import Logical, from_layout
from convoy.lowering.formulas.reductions import with_epilogue


def _sum_of_products(
    op: Linear,
    operands: Operands,
    extents: Shape,
    factors: Callable[[Coordinates, Coordinates], tuple[Val, Val]],
    channel: Callable[[Coordinates], Index],
) -> Formula:
    result = op.infer_sum()
    bias = None if op.bias is None else operands[op.bias]

    def step(at: Coordinates, tap: Coordinates, totals: Totals) -> Totals:
        x, weight = (each.to(result.dtype) for each in factors(at, tap))
        return [operands.multiply_add(x - op.zero_point if op.zero_point else x, weight, totals[0])]

    def finish(at: Coordinates, totals: Totals) -> Val:
        return totals[0] if bias is None else totals[0] + bias[channel(at).clamped(*bias.shape),]

    fold = Reduction(extents, [(0, result.dtype)], step, lambda a, b: [a[0] + b[0]])
    return with_epilogue(op, operands, Formula(result.shape, result.dtype, finish, fold))


def matmul(op: ops.MatMul, operands: Operands) -> Formula:
    left, right = operands[op.input], operands[op.weight]

    def factors(at: Coordinates, tap: Coordinates) -> tuple[Val, Val]:
        *batch, row, column = at
        right_batch = broadcast_indices(right.shape[:-2], batch) if right.shape[:-2] else []
        return (
            left[*broadcast_indices(left.shape[:-2], batch), row, tap[0]],
            right[*right_batch, tap[0], column],
        )

    return _sum_of_products(op, operands, left.shape[-1:], factors, lambda at: at[-1])


def _read_by(window: Window, position: Index, tap: Index) -> tuple[Index, Condition]:
    """The pixel that a tap of a convolution reads."""
    return position * window.stride + tap * window.dilation - window.before, True


def _spread_from(window: Window, position: Index, tap: Index) -> tuple[Index, Condition]:
    """The pixel from which a tap of a transposed convolution reaches here, and whether one does."""
    pixel, between = divmod(position + window.before - tap * window.dilation, window.stride)
    return pixel, between.below(1)


def convolution(op: ops.Convolution, operands: Operands) -> Formula:
    g = op.geometry
    image = Logical(operands[op.input], op.layout, "NCHW")
    weight = Logical(operands[op.weight], op.weight_layout, "OIHW")
    locate = _spread_from if isinstance(op, ops.ConvTranspose) else _read_by

    def factors(at: Coordinates, tap: Coordinates) -> tuple[Val, Val]:
        # The outputs that only pad a block may hold anything, but must read within bounds.
        batch, output, row, column = from_layout(op.layout, "NCHW", at)
        group = output // g.group_outputs if g.groups > 1 else Index()
        channel = (group * g.group_inputs + tap[0]).clamped(image.shape[1])
        (y, hits_row), (x, hits_column) = map(locate, (g.rows, g.columns), (row, column), tap[1:])
        pixel = operands.padded(image, (batch, channel, y, x), op.zero_point)
        if (hits := all_of((hits_row, hits_column))) is not True:
            pixel = select(hits, pixel, op.zero_point)
        return pixel, weight[output.clamped(weight.shape[0]), *tap]

    extents = g.group_inputs, g.rows.size, g.columns.size
    return _sum_of_products(
        op, operands, extents, factors, lambda at: from_layout(op.layout, "C", at)[0]
    )
