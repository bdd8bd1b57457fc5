"""The formula of each op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convoy.dialect import ops
from convoy.dialect.errors import require
from convoy.dialect.op import Op
from convoy.lowering.emit.value import constant
from convoy.lowering.formulas import movement, products, reductions
from convoy.lowering.formulas.formula import Formula, Operands

POINTWISE: dict[type[Op], Callable[[Any, Operands], movement.Element]] = {
    ops.Broadcast: movement.broadcast,
    ops.Elementwise: movement.elementwise,
    ops.Gather: movement.gather,
    ops.GatherElements: movement.gather_elements,
    ops.GatherND: movement.gather_nd,
    ops.LayoutTransform: movement.layout_transform,
    ops.Pad: movement.pad,
    ops.Resize: movement.resize,
    ops.Slice: movement.slice_,
    ops.Transpose: movement.transpose,
}
REDUCING: dict[type[Op], Callable[[Any, Operands], Formula]] = {
    ops.ArgReduce: reductions.arg_reduce,
    ops.Conv: products.convolution,
    ops.ConvTranspose: products.convolution,
    ops.MatMul: products.matmul,
    ops.Pool: reductions.pool,
    ops.Reduce: reductions.reduce,
}


def formula_of(op: Op, operands: Operands) -> Formula:
    """Constants, reshapes and concats have none, being views; nor have NMS and top-k."""
    separable = isinstance(op, ops.SeparableConv)
    require(not separable, "has no kernel of its own: run the pass convoy-split-separable first")
    if type(op) in REDUCING:
        return REDUCING[type(op)](op, operands)
    require(type(op) in POINTWISE, "has no formula, so no kernel can be generated for it")
    (result,) = op.result_types
    if not result.size:
        return Formula.pointwise(result.shape, result.dtype, lambda at: constant(0, result.dtype))
    return Formula.pointwise(result.shape, result.dtype, POINTWISE[type(op)](op, operands))
