"""The ops that pick elements: transposes, pads and gathers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir.dialects import cf

from convoy.dialect import ops
from convoy.dialect.extent import always_below, least, varies
from convoy.dialect.types import I32, I64, Array, Shape, TensorType, Value, dense_strides, shape_of
from convoy.lowering.emit.formula import Coordinates
from convoy.lowering.emit.index import Index, linear
from convoy.lowering.emit.memory import broadcast_indices
from convoy.lowering.emit.value import Val, constant, select
from convoy.lowering.kernels.writer.generic import Writer
from convoy.lowering.kernels.writer.layouts import blocked, unblocked
from convoy.lowering.kernels.writer.tensors import SsaTensor


def elementwise(op: ops.Elementwise, writer: Writer) -> SsaTensor:
    def element(at: Coordinates) -> Val:
        sources = map(writer.__getitem__, op.inputs)
        return writer.apply(op.expr, [each[broadcast_indices(each.shape, at)] for each in sources])

    return writer.pointwise(op.infer(), element)


def broadcast(op: ops.Broadcast, writer: Writer) -> SsaTensor:
    source = writer[op.input]
    return writer.pointwise(op.infer(), lambda at: source[broadcast_indices(source.shape, at)])


def slice_(op: ops.Slice, writer: Writer) -> SsaTensor:
    return strided(writer.tensors[op.input], op.starts, op.steps, op.shape, writer)


def strided(
    tensor: SsaTensor, starts: Shape, steps: Shape, shape: Shape, writer: Writer
) -> SsaTensor:
    """A slice, which may also run backwards."""
    if min(steps, default=1) > 0:
        return tensor.sliced(starts, steps, shape)
    source = writer.elements(tensor)
    return writer.pointwise(
        TensorType(shape, source.dtype),
        lambda at: source[[i * s + b for i, s, b in zip(at, steps, starts, strict=True)]],
    )


def layout_transform(op: ops.LayoutTransform, writer: Writer) -> SsaTensor:
    plain = unblocked(writer.tensors[op.input], op.source, op.logical_extents)
    return blocked(plain, op.source.letters, op.target, fill=0)


def size(op: ops.Size, writer: Writer) -> SsaTensor:
    return writer.pointwise(op.infer(), lambda at: constant(op.value, I64))


def iota(op: ops.Iota, writer: Writer) -> SsaTensor:
    return writer.pointwise(op.infer(), lambda at: linear(at, dense_strides(op.shape)).value())


def table(entries: Array, writer: Writer) -> Callable[[Coordinates], Index]:
    """Coordinates that are known at compile time."""
    stored, low, high = writer.constant(entries.astype(I32)), int(entries.min()), int(entries.max())
    return lambda at: Index.from_value(stored[at], low, high)


def pad(op: ops.Pad, writer: Writer) -> SsaTensor:
    source = writer[op.input]
    if op.mode == "constant":
        fill = 0 if op.value is None else writer.tensors[op.value].extract(())
        return writer.tensors[op.input].padded(op.pairs, fill)
    places = {
        axis: _padded_places(op.mode, source.shape[axis], pair, writer)
        for axis, pair in enumerate(op.pairs)
        if any(pair)
    }
    return writer.pointwise(
        op.infer(),
        lambda at: source[[places[a]([i]) if a in places else i for a, i in enumerate(at)]],
    )


def _padded_places(
    mode: Any, extent: int, pads: tuple[int, int], writer: Writer
) -> Callable[[Coordinates], Index]:
    if not varies(extent, *pads):
        return table(np.pad(np.arange(extent), pads, mode), writer)

    def place(at: Coordinates) -> Index:
        index, last = (at[0] - pads[0]).value(), constant(extent - 1, I64)
        if mode == "wrap":
            index = writer.call("mod", index, last + 1)
        elif mode == "reflect":
            index = writer.call("max", index, -index)
            if not all(always_below(each, extent) for each in pads):
                index = writer.call("mod", index, last * 2)
            index = writer.call("min", index, last * 2 - index)
        index = writer.call("min", writer.call("max", index, constant(0, I64)), last)
        return Index.from_value(index, 0, extent - 1)

    return place


def _indices(value: Value, extent: int, writer: Writer) -> Callable[[Coordinates], Index]:
    """An operand of coordinates along an axis, which may be negative or out of range."""
    known = ops.constant_value(value)
    first = 0 if varies(extent) else -extent
    if known is not None and first <= known.min() and known.max() < least(extent):
        return table(known % least(extent), writer)

    def read(at: Coordinates) -> Index:
        index = writer[value][at]
        index = select(index < 0, index + extent, index)
        if writer.portable or not extent:  # Our own kernels check every `tensor.extract`.
            cf.assert_(((index >= 0) & (index < extent)).ir, "an index is out of range")
        return Index.from_value(index, 0, extent)

    return read


def _gathered(
    op: ops.Gather | ops.GatherElements | ops.GatherND,
    writer: Writer,
    locate: Callable[[Coordinates], Sequence[Index]],
) -> SsaTensor:
    source = writer[op.input]

    def element(at: Coordinates) -> Val:
        """An empty input has no element to stand in for one out of range."""
        place = locate(at)
        return source[place] if all(source.shape) else constant(0, source.dtype)

    return writer.pointwise(op.infer(), element)


def gather(op: ops.Gather, writer: Writer) -> SsaTensor:
    index = _indices(op.indices, shape_of(op.input)[op.axis], writer)
    first, end = op.axis, op.axis + len(shape_of(op.indices))
    return _gathered(op, writer, lambda at: [*at[:first], index(at[first:end]), *at[end:]])


def gather_elements(op: ops.GatherElements, writer: Writer) -> SsaTensor:
    index = _indices(op.indices, shape_of(op.input)[op.axis], writer)
    return _gathered(op, writer, lambda at: [*at[: op.axis], index(at), *at[op.axis + 1 :]])


def gather_nd(op: ops.GatherND, writer: Writer) -> SsaTensor:
    *leading, depth = shape_of(op.indices)
    extents = shape_of(op.input)[op.batch_dims : op.batch_dims + depth]
    indices = [_indices(op.indices, extent, writer) for extent in extents]

    def locate(at: Coordinates) -> list[Index]:
        row, rest = at[: len(leading)], at[len(leading) :]
        picked = [index([*row, Index.of(k)]) for k, index in enumerate(indices)]
        return [*at[: op.batch_dims], *picked, *rest]

    return _gathered(op, writer, locate)
