"""MaxPool with the places of its maxima, and MaxUnpool, which puts values back at such places."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convoy.dialect.composites import broadcast, reshape
from convoy.dialect.errors import require
from convoy.dialect.ops import ArgReduce, Gather, GatherElements, Reduce, constant, elementwise
from convoy.dialect.types import I32, I64, Shape, Value, dense_strides, shape_of, with_extent
from convoy.dialect.window import Window
from convoy.importers.onnx.lengths import as_value, counting, rooms
from convoy.importers.onnx.node import Node
from convoy.importers.onnx.ops import pooling
from convoy.importers.onnx.ops.constants import require_generable
from convoy.importers.onnx.ops.gather import safe_indices
from convoy.importers.onnx.ops.scatter import scattered
from convoy.importers.onnx.ops.shapes import extents, reshaped
from convoy.importers.onnx.ops.windows import declared_windows
from convoy.importers.onnx.registry import Bounded, imports
from convoy.importers.onnx.tensor import Tensor, common_dim


def _tap_table(window: Window, extent: int) -> Value:
    """The pixels of each window. A tap in the padding repeats the nearest that is not."""
    count = window.positions(extent)
    require_generable(count * window.size)
    starts = np.arange(count)[:, None] * window.stride - window.before
    first, last = -(starts // window.dilation), (extent - 1 - starts) // window.dilation
    taps = np.clip(np.arange(window.size), first, last)
    require(((taps >= 0) & (taps < window.size) & (first <= last)).all(), "a window is all padding")
    return constant((starts + taps * window.dilation).astype(I32))


def _plane_starts(shape: Shape) -> Value:
    planes = reshape(counting(math.prod(shape[:2])), (*shape[:2], *[1] * len(shape[2:])))
    return elementwise("mul(to_i64(x0), x1)", planes, as_value(math.prod(shape[2:])))


def _places_of_maxima(x: Value, windows: Sequence[Window], steps: Shape) -> Value:
    """One axis at a time from the last, so that the first of equal maxima wins."""
    shape, places = shape_of(x), None
    for axis in reversed(range(2, len(shape))):
        table = _tap_table(windows[axis - 2], shape[axis])
        seen = Gather(x, table, axis).build()
        pooled = with_extent(shape_of(x), axis, shape_of(table)[0])
        pixels = reshape(table, (*shape_of(table), *[1] * (len(shape) - axis - 1)))
        offsets = elementwise(f"mul(x0, {steps[axis - 2]})", pixels)
        if places is not None:
            offsets = elementwise("add(x0, x1)", offsets, Gather(places, table, axis).build())
        best = ArgReduce(seen, "max", axis + 1).build()
        chosen = GatherElements(broadcast(offsets, shape_of(seen)), best, axis + 1).build()
        x, places = (
            reshape(Reduce(seen, "max", (axis + 1,)).build(), pooled),
            reshape(chosen, pooled),
        )
    return elementwise("add(to_i64(x0), x1)", places, _plane_starts(shape))


@imports("MaxPool", bounded=Bounded.ROWS)
def max_pool(node: Node) -> list[Value]:
    shape, pooled = shape_of(node[0]), pooling.pool(node, node[0], "max")
    if node.output_count < 2:
        return [pooled]
    windows, by_columns = (
        pooling.pool_windows(node, shape[2:])[1],
        node.attributes.flag("storage_order"),
    )
    steps = dense_strides(shape[:1:-1])[::-1] if by_columns else dense_strides(shape[2:])
    places = _places_of_maxima(node[0], windows, steps)
    if not by_columns and all(each.span <= each.stride for each in windows):
        node.session.maxima[places] = shape, windows
    return [pooled, places]


def _into_own_windows(
    values: Value, places: Value, shape: Shape, windows: Sequence[Window]
) -> Value:
    """A pixel lies in one window at most, so only that window's value can be meant for it."""
    for axis, window in enumerate(windows, 2):
        owners = (np.arange(shape[axis], dtype=I32) + window.before) // window.stride
        table = constant(np.minimum(owners, shape_of(values)[axis] - 1))
        values, places = (Gather(each, table, axis).build() for each in (values, places))
    pixels = reshape(counting(math.prod(shape[2:])), shape[2:])
    formula = "where(eq(x1, add(x2, to_i64(x3))), x0, 0)"
    return elementwise(formula, values, places, _plane_starts(shape), pixels)


@imports("MaxUnpool", bounded=Bounded.HANDLED)
def max_unpool(node: Node) -> Tensor:
    values, places = node.tensor(0), node.tensor(1)
    windows = declared_windows(node, node.attributes.ints("kernel_shape"))
    require(values.rank == len(windows) + 2, f"the kernel does not fit a shape {values.shape}")
    require(
        places.shape == values.shape and places.dtype == I64, "needs an int64 place for each value"
    )
    values.require_static(range(1, values.rank))
    common_dim([values.dims[0], places.dims[0]])
    sizes = (
        w.reach(n) - w.before - w.after for w, n in zip(windows, values.shape[2:], strict=True)
    )
    dims = extents(node.dims(2, "output_shape") if node.has(2) else [*values.dims[:2], *sizes])
    require(len(dims) == values.rank, f"output_shape must have {values.rank} elements")
    shape, origin = rooms(dims), node.session.maxima.get(places.value)
    if origin and origin[0] == shape:
        return Tensor.of(_into_own_windows(values.value, places.value, *origin), dims)
    size, count = math.prod(shape), math.prod(values.shape)
    zeros = Tensor.of(broadcast(constant(np.zeros((), values.dtype)), shape), dims)
    zeros.require_static(range(1, len(dims)))
    flat = reshaped(zeros, [math.prod(dims)])
    checked = Gather(counting(size), safe_indices(node, places, flat, 0), 0).build()
    result = scattered(
        reshape(flat.value, (1, size, 1)),
        reshape(Tensor.of(checked, places.dims).filled(size), (1, count)),
        reshape(values.value, (1, count, 1)),
    )
    return Tensor.of(reshape(result, shape), dims)
