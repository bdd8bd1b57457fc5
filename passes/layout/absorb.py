"""Lets constant weights absorb a reordering of the channels that they multiply."""

from __future__ import annotations

import math

import numpy as np

from convoy.dialect.composites import reshape, slice_axis
from convoy.dialect.extent import varies
from convoy.dialect.op import Op, producer, users
from convoy.dialect.ops import Conv, Gather, LayoutTransform, MatMul, Reshape, Transpose
from convoy.dialect.side_tables import note
from convoy.dialect.types import Array, Value, shape_of
from convoy.passes.constants import known, updated
from convoy.passes.driver import pattern
from convoy.passes.layout.rules import permutation_in
from convoy.passes.slicing import constant_indices, take
from convoy.passes.weights import logical_weight, with_weight


def _row_order(move: Transpose | LayoutTransform, length: int) -> Array | None:
    """Where each element of a row comes from, if the op moves elements only within such rows."""
    source, result = shape_of(move.input), shape_of(move.result)
    if varies(*source[1:], length):
        return None
    if varies(*source[:1]):  # Only a batch that stays in front. Two images show what all do.
        if (permutation_in(move) or (1,))[0]:
            return None
        source, result = (2, *source[1:]), (2, *result[1:])
    if not length or math.prod(source) != math.prod(result):
        return None
    positions = np.arange(math.prod(source)).reshape(source)
    order = permutation_in(move)
    moved = positions.transpose(order) if order else move.evaluate({move.input: positions})
    rows = moved.reshape(-1, length)
    within = rows - length * np.arange(len(rows))[:, None]
    return within[0] if len(rows) and (within == within[0]).all() else None


@pattern(MatMul)
def absorb_flatten(op: MatMul) -> Value | None:
    """A flatten may leave the features in any order, if the matrix's rows follow."""
    flatten = producer(op.input, Reshape)
    move = producer(flatten.input if flatten else op.input)
    if not isinstance(move, Transpose | LayoutTransform) or len(shape_of(op.weight)) != 2:
        return None
    if isinstance(move, LayoutTransform) and move.extents and permutation_in(move) is None:
        return None  # Padding may hold NaN, which a row of zeros would not silence.
    shape = shape_of(op.input)
    order = _row_order(move, shape[-1])
    if order is None or (weight := known(op.weight)) is None:
        return None
    note(op.name, "folded the flatten's change of layout into the weights")
    return (
        with_weight(op, weight[np.argsort(order)]).with_(input=reshape(move.input, shape)).build()
    )


def _is_depthwise(op: Conv) -> bool:
    return 1 < op.groups == op.geometry.in_channels == op.geometry.out_channels


def _absorbs(op: Op | None, value: Value, axis: int, *, or_hands_on: bool = True) -> bool:
    """Whether `op` can read the channels of `value` in any order, at no cost."""
    if not isinstance(op, Conv) or op.operands.count(value) != 1 or op.input != value:
        return False
    if op.layout.is_blocked or op.layout.position("C") != axis or known(op.weight) is None:
        return False
    if op.groups == 1:
        return True
    return (
        or_hands_on
        and _is_depthwise(op)
        and all(known(each) is not None for each in op.operands[2:])
        and all(_absorbs(user, op.result, axis, or_hands_on=False) for user in users(op.result))
    )


@pattern(Conv)
def absorb_shuffle(op: Conv) -> Value | None:
    """A permutation of channels that only convolutions read goes into their weights."""
    gather = producer(op.input, Gather)
    if not gather or len(shape_of(gather.indices)) != 1:
        return None
    axis, indices = gather.axis, constant_indices(gather)
    if indices is None or (np.diff(np.sort(indices)) != 1).any():
        return None
    if not all(_absorbs(user, op.input, axis) for user in users(op.input)):
        return None
    first, inverse, weight = int(indices.min()), np.argsort(indices), logical_weight(op)
    assert weight is not None
    note(op.name, f"folded the channel shuffle {gather.name!r} into the weights")
    source = slice_axis(gather.input, axis, first, len(indices))
    if op.groups == 1:
        return with_weight(op, weight[:, :, inverse]).with_(input=source).build()
    moved = with_weight(op, weight[..., inverse]).with_(
        input=source,
        bias=None if op.bias is None else _reordered(op.bias, inverse, 0),
        extras=tuple(_reordered(each, inverse, axis) for each in op.extras),
    )
    return take(moved.build(), indices - first, axis)


def _reordered(value: Value, order: Array, axis: int) -> Value:
    array = known(value)
    assert array is not None
    return value if array.shape[axis] == 1 else updated(value, array.take(order, axis))
