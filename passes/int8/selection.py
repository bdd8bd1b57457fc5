"""The ops that move or pick among elements, and so keep whatever is known of each one."""

from __future__ import annotations

from convoy.dialect.expr import IDENTITY
from convoy.dialect.op import Op
from convoy.dialect.ops import (
    Concat,
    Gather,
    LayoutTransform,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Slice,
    Transpose,
)
from convoy.dialect.types import Value, shape_of
from convoy.passes.layout.rules import permutation_in
from convoy.passes.padding import fill_of


def sources_of(op: Op | None) -> tuple[Value, ...]:
    """The operands that every element of the result is copied from, unless it is a padded zero."""
    if isinstance(op, Concat):
        return op.inputs
    is_copy = only_selects(op) or (isinstance(op, Pad) and fill_of(op) == 0)
    return op.operands[:1] if op and is_copy else ()


def only_selects(op: Op | None) -> bool:
    """Whether each element of the result is one of the input's, chosen by place or by order."""
    match op:
        case Reshape() | Transpose() | Slice() | Gather() | Resize(mode="nearest"):
            return True
        case LayoutTransform():
            return permutation_in(op) is not None
        case Pad():
            return op.mode != "constant"
        case Pool(kind="max") | Reduce(kind="max" | "min"):
            return op.epilogue == IDENTITY and not op.extras and _always_has_a_winner(op)
    return False


def _always_has_a_winner(op: Pool | Reduce) -> bool:
    if isinstance(op, Reduce):
        return all(shape_of(op.input))
    return all(
        not w.is_padded or (max(w.before, w.after) < w.span and w.dilation <= extent)
        for w, extent in zip(op.windows, shape_of(op.input), strict=True)
    )
