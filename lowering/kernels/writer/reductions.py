"""The ops that fold many elements into one: reductions and pools."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from convoy.dialect import ops
from convoy.dialect.attributes import annotate
from convoy.dialect.extent import capacity, varies
from convoy.dialect.types import F32, I32, I64, DType, Shape, TensorType, highest, lowest, shape_of
from convoy.lowering.emit.floats import is_nan
from convoy.lowering.emit.formula import Coordinates, Totals
from convoy.lowering.emit.index import Index
from convoy.lowering.emit.memory import broadcast_indices
from convoy.lowering.emit.value import Val, select
from convoy.lowering.kernels.writer.generic import Writer
from convoy.lowering.kernels.writer.tensors import SsaTensor, filled, stored_dtype


def with_epilogue(
    op: ops.Fusable,
    writer: Writer,
    totals: Sequence[SsaTensor],
    finish: Callable[[Coordinates, Val], Val] = lambda at, total: total,
) -> SsaTensor:
    extras = [writer[value] for value in op.extras]

    def element(at: Coordinates, totals: Totals) -> Val:
        others = [extra[broadcast_indices(extra.shape, at)] for extra in extras]
        return writer.apply(op.epilogue, [finish(at, totals[0]), *others])

    return writer.finished(totals, op.infer(), element)


def _fold(
    kind: str,
    result: TensorType,
    source: DType,
    taps: Shape,
    term: Callable[[Coordinates, Coordinates, DType], Val],
    writer: Writer,
) -> list[SsaTensor]:
    # Narrow integers sum exactly on their way to a float.
    is_narrow = source.kind in "iu" and capacity(math.prod(taps)) * 256**source.itemsize < 2**31
    dtype = I32 if is_narrow and result.dtype == F32 else stored_dtype(result.dtype)
    function, identity = {
        "max": ("max", lowest(result.dtype)),
        "min": ("min", highest(result.dtype)),
        "prod": ("mul", 1),
    }.get(kind, ("add", 0))
    initial = [filled(result.shape, identity, dtype)]

    def step(at: Coordinates, tap: Coordinates, totals: Totals) -> Totals:
        return [writer.call(function, term(at, tap, dtype), totals[0])]

    return initial if 0 in taps else writer.generic(initial, taps, step)


def reduce(op: ops.Reduce, writer: Writer) -> SsaTensor:
    source, result, axes = writer[op.input], op.infer_sum(), sorted(op.axes)
    taps = tuple(source.shape[axis] for axis in axes)

    def term(at: Coordinates, tap: Coordinates, dtype: DType) -> Val:
        return source[[tap[axes.index(a)] if a in axes else i for a, i in enumerate(at)]].to(dtype)

    def finish(at: Coordinates, total: Val) -> Val:
        total = total.to(result.dtype)
        return total / math.prod(taps) if op.kind == "mean" else total

    return with_epilogue(
        op, writer, _fold(op.kind, result, source.dtype, taps, term, writer), finish
    )


def arg_reduce(op: ops.ArgReduce, writer: Writer) -> SsaTensor:
    source, axis, result = writer[op.input], op.axis, op.infer()
    extent = source.shape[axis]
    counted = TensorType((extent,), I32 if capacity(extent) < 2**31 else I64)
    places = writer.elements(writer.pointwise(counted, lambda at: at[0].value().to(counted.dtype)))

    def step(at: Coordinates, tap: Coordinates, totals: Totals) -> Totals:
        (best, place), rival = totals, source[[*at[:axis], tap[0], *at[axis + 1 :]]]
        rival_place = places[tap]
        beats = rival > best if op.kind == "max" else rival < best
        ties = rival.compare("eq", best)
        if source.dtype.kind == "f":  # As in numpy, NaN beats every number.
            beats |= is_nan(rival) & ~is_nan(best)
            ties |= is_nan(rival) & is_nan(best)
        wins = beats | ties & (rival_place > place if op.last else rival_place < place)
        return [select(wins, rival, best), select(wins, rival_place, place)]

    worst = lowest(source.dtype) if op.kind == "max" else highest(source.dtype)
    initial = [
        filled(result.shape, worst, source.dtype),
        filled(result.shape, -1 if op.last else capacity(extent), counted.dtype),
    ]
    _, found = writer.generic(initial, (extent,), step)
    if not writer.portable:
        annotate(found.ir.owner, associative=True)
    return writer.finished([found], result, lambda at, totals: totals[0].to(I64))


def pool(op: ops.Pool, writer: Writer) -> SsaTensor:
    result, windows, image = op.infer_sum(), op.windows, writer.tensors[op.input]
    axes = [axis for axis, window in enumerate(windows) if window.size > 1]
    fill = lowest(image.type.dtype) if op.kind == "max" else op.zero_point
    source = writer.elements(image.padded([(each.before, each.after) for each in windows], fill))

    def term(at: Coordinates, tap: Coordinates, dtype: DType) -> Val:
        taps = dict(zip(axes, tap, strict=True))
        seen = [
            index * window.stride + taps.get(axis, Index()) * window.dilation
            for axis, (index, window) in enumerate(zip(at, windows, strict=True))
        ]
        element = source[seen].to(dtype)
        return element - op.zero_point if op.zero_point else element

    counts = [_counts(op, axis, writer) for axis in range(result.rank) if op.kind == "mean"]
    fixed = math.prod(each for each in counts if isinstance(each, int))

    def finish(at: Coordinates, total: Val) -> Val:
        count: Val | int = fixed
        for index, each in zip(at, counts, strict=False):
            count = count if isinstance(each, int) else each(index) * count
        return total.to(result.dtype) / count if counts else total.to(result.dtype)

    taps = tuple(windows[axis].size for axis in axes)
    return with_epilogue(
        op, writer, _fold(op.kind, result, source.dtype, taps, term, writer), finish
    )


def _counts(op: ops.Pool, axis: int, writer: Writer) -> int | Callable[[Index], Val]:
    """How many taps a mean counts along an axis, at each position if that matters."""
    window, extent, dtype = op.windows[axis], shape_of(op.input)[axis], op.infer_sum().dtype
    if not varies(extent):
        counts = op.counts(axis)
        if counts.min() == counts.max():
            return int(counts[0])
        table = writer.constant(counts.astype(dtype))
        return lambda index: table[index,]
    before, after = op.counted_pads[axis :: len(op.window)] or (0, 0)
    if before >= window.before and after >= window.after:
        return window.size

    def count(index: Index) -> Val:
        first = index * window.stride - window.before
        skipped = (-((first + before) // window.dilation)).at_least(0)
        reached = (-((first - extent - after) // window.dilation)).at_most(window.size)
        return (reached - skipped).at_least(1).value().to(dtype)

    return count
