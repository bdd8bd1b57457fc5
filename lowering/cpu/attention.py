"""Moves a softmax's division behind the product that reads it, where there is less to divide.

This is not a graph pass, because a GPU would then need a launch for each step of the softmax.
"""

from __future__ import annotations

from mlir import ir

from convoy.dialect.expr import IDENTITY, Expr
from convoy.dialect.extent import typical
from convoy.dialect.function import Function
from convoy.dialect.op import has_one_user, producer, read
from convoy.dialect.ops import Elementwise, MatMul, Reduce, constant_value
from convoy.dialect.types import F32, dtype_of, shape_of

_POWERS, _INVERSE, _PRODUCT = map(Expr.parse, ("exp(sub(x0, x1))", "div(1.0, x0)", "mul(x0, x1)"))


def divide_after_products(function: Function) -> None:
    for operation in [each for each in function.operations if each.name == MatMul.NAME]:
        op = read(operation)  # Only now, since an operand may have been replaced.
        if isinstance(op, MatMul) and _is_plain(op) and (scaling := _last_op_of_softmax(op)):
            powers, inverse = scaling.inputs
            with ir.InsertionPoint(op.operation):
                moved = op.with_(input=powers, extras=(inverse,), epilogue=_PRODUCT).build()
            op.result.replace_all_uses_with(moved)
            op.operation.erase()
            scaling.operation.erase()


def _is_plain(op: MatMul) -> bool:
    left, result = shape_of(op.input), shape_of(op.result)
    narrows = left[:-1] == result[:-1] and typical(result[-1]) < typical(left[-1])
    is_bare = op.bias is None and op.epilogue == IDENTITY and dtype_of(op.input) == F32
    return narrows and is_bare and constant_value(op.weight) is None


def _last_op_of_softmax(reader: MatMul) -> Elementwise | None:
    op = producer(reader.input, Elementwise)
    if not op or op.expr != _PRODUCT or not has_one_user(op.result) or op.result == reader.weight:
        return None
    powers, total = producer(op.inputs[0], Elementwise), producer(op.inputs[1], Reduce)
    if not (powers and total) or (powers.expr, total.epilogue) != (_POWERS, _INVERSE):
        return None
    largest, row = producer(powers.inputs[1], Reduce), (len(shape_of(op.result)) - 1,)
    steps = (largest, "max", powers.inputs[0]), (total, "sum", powers.result)
    is_softmax = all(e and (e.kind, e.input, e.axes) == (*wanted, row) for e, *wanted in steps)
    return op if is_softmax else None
