"""The weights and channels of a convolution or matmul, whatever its layouts."""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from convoy.dialect.ops import Convolution
from convoy.dialect.ops.linear import Linear
from convoy.dialect.types import Array, shape_of
from convoy.passes.constants import known, updated

LinearT = TypeVar("LinearT", bound=Linear)


def outputs_last(op: Linear, weight: Array) -> Array:
    """An array that is shaped like the op's weight, as `HWIO` or `[..., K, N]`."""
    if isinstance(op, Convolution):
        return op.weight_layout.unpack(weight, "HWIO", op.geometry.weight_extents)
    return weight


def logical_weight(op: Linear) -> Array | None:
    weight = known(op.weight)
    return None if weight is None else outputs_last(op, weight)


def with_weight(op: LinearT, weight: Array) -> LinearT:
    """The op with a new constant weight, which is given with the outputs last."""
    if isinstance(op, Convolution):
        weight = op.weight_layout.pack(weight, "HWIO")
    return op.with_(weight=updated(op.weight, weight))


def channel_vector(op: Linear, array: Array, *, of_input: bool = False) -> Array | None:
    """One number for each channel, from an array that broadcasts to the result or the input."""
    shape = shape_of(op.input) if of_input else op.infer_sum().shape
    array = array.reshape(array.shape or (1,) * len(shape))
    if isinstance(op, Convolution):
        axes = [at for at, axis in enumerate(op.layout.axes) if axis.letter == "C"]
    else:
        axes = [len(shape) - 1]
    if any(extent != 1 for axis, extent in enumerate(array.shape) if axis not in axes):
        return None
    array = np.broadcast_to(array, [n if axis in axes else 1 for axis, n in enumerate(shape)])
    if isinstance(op, Convolution):
        count = op.geometry.in_channels if of_input else op.geometry.out_channels
        array = op.layout.unpack(array, "NHWC", {"C": count})
    return array.ravel()


def per_channel(op: Linear, vector: Array) -> Array:
    """Undo `channel_vector`: shape a vector so that it broadcasts to the op's result."""
    if isinstance(op, Convolution):
        return op.layout.pack(vector.reshape(1, 1, 1, -1), "NHWC")
    return vector.reshape(*[1] * (op.infer_sum().rank - 1), -1)


def grouped_weight(op: Linear) -> Array | None:
    """A constant weight as `[taps, groups, inputs, outputs]`, counting the channels of one group.

    A batch of matrices has no such form.
    """
    weight = logical_weight(op)
    if weight is None or not (isinstance(op, Convolution) or weight.ndim == 2):
        return None
    *window, inputs, outputs = weight.shape
    groups = op.groups if isinstance(op, Convolution) else 1
    return weight.reshape(math.prod(window), inputs, groups, outputs // groups).swapaxes(1, 2)


def with_grouped_weight(op: LinearT, weight: Array) -> LinearT:
    _, groups, inputs, outputs = weight.shape
    window = (
        (op.geometry.rows.size, op.geometry.columns.size) if isinstance(op, Convolution) else ()
    )
    return with_weight(op, weight.swapaxes(1, 2).reshape(*window, inputs, groups * outputs))


def channel_axis(op: Linear) -> int:
    """Of the input and of the result, in a layout that is not blocked."""
    return op.layout.position("C") if isinstance(op, Convolution) else len(shape_of(op.input)) - 1
